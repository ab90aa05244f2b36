classdef Blob < handle
  % A blob or a parameter of a net. Arrays are single, width x height x channels x num, and are copied in and out.

  properties (Access = private)
    net
    place
  end

  methods
    function self = Blob(net, place)
      if nargin > 0
        self.net = net;
        self.place = place;
      end
    end

    function sizes = shape(self)
      sizes = reshape(self.net.call('blob_shape', {self.place}), 1, []);
    end

    function reshape(self, sizes)
      caffe.internal.check_counts(sizes, false, 'a shape is a vector of whole numbers, as in [224 224 3 1]');
      self.net.call('blob_reshape', {self.place, num2cell(double(sizes(:)'))});
    end

    function data = get_data(self)
      data = self.fetch('data');
    end

    function diff = get_diff(self)
      diff = self.fetch('diff');
    end

    function set_data(self, data)
      self.net.call('blob_set', {self.place, 'data'}, {data});
    end

    function set_diff(self, diff)
      self.net.call('blob_set', {self.place, 'diff'}, {diff});
    end
  end

  methods (Access = private)
    function array = fetch(self, side)
      [~, arrays] = self.net.call('blob_get', {self.place, side});
      array = arrays{1};
    end
  end
end
