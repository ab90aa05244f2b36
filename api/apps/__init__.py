"""What the Caffe paper shows: reference models, classifying, features, fine-tuning, R-CNN detection and a web demo."""
