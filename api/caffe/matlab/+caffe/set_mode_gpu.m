function set_mode_gpu()
  % Run on the GPU.
  caffe.internal.call('set_mode_gpu', {});
end
