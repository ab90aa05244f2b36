function set_device(device)
  % Choose a GPU. They are numbered from 0.
  caffe.internal.check_counts(device, true, 'a device is a whole number, from 0');
  caffe.internal.call('set_device', {double(device)});
end
