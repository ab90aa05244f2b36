function image = read_mean(file)
  % The mean image in a .binaryproto: single, width x height x channels.
  [~, arrays] = caffe.internal.call('read_mean', {caffe.internal.checked_text(file, 'the name of the mean')});
  image = arrays{1};
end
