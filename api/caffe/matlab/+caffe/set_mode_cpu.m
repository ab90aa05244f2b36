function set_mode_cpu()
  % Run on the CPU.
  caffe.internal.call('set_mode_cpu', {});
end
