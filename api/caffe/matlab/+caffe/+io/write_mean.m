function write_mean(image, file)
  % Write a mean image, width x height x channels, as a .binaryproto.
  caffe.internal.call('write_mean', {caffe.internal.checked_text(file, 'the name of the mean')}, {image});
end
