"""matcaffe's interface: the `+caffe` package for MATLAB and Octave, and the Python process that does its work."""
