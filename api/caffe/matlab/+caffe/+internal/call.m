function [value, arrays] = call(varargin)
  % Call a method of calls.py that needs no net or solver.
  link = caffe.internal.current_link();
  [value, arrays] = link.call(varargin{:});
end
