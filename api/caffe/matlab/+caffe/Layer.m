classdef Layer < handle
  % A layer of a net: its type, and its parameters as blobs.

  properties (SetAccess = private)
    params
  end
  properties (Access = private)
    type_name
  end

  methods
    function self = Layer(net, position, description)
      if nargin > 0
        self.type_name = description.type;
        self.params = caffe.internal.row_of(description.params, @(i) caffe.Blob(net, {position, i}));
      end
    end

    function name = type(self)
      name = self.type_name;
    end
  end
end
