function image = load_image(file)
  % Single, width x height x 3, in BGR order, from 0 to 255.
  [~, arrays] = caffe.internal.call('load_image', {caffe.internal.checked_text(file, 'the name of the image')});
  image = arrays{1};
end
