function text = version()
  % The version of Caffe's interface, which scripts test.
  text = caffe.internal.call('version', {});
end
