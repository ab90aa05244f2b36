function net = get_net(varargin)
  % The same as caffe.Net.
  net = caffe.Net(varargin{:});
end
