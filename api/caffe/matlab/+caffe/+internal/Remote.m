classdef Remote < handle
  % A net or a solver in the Python process, which keeps it for as long as anything here refers to this.

  properties (Access = private)
    link
    number
  end

  methods
    function self = Remote(number)
      self.link = caffe.internal.current_link();
      self.number = number;
    end

    function [value, arrays] = call(self, name, parameters, varargin)
      link = self.link;
      [value, arrays] = link.call(name, [{self.number} parameters], varargin{:});
    end

    function delete(self)
      link = self.link;
      link.released{end + 1} = self.number;
    end
  end
end
