classdef Net < handle
  % net = caffe.Net(prototxt, phase) or caffe.Net(prototxt, weights, phase), where phase is 'train' or 'test'.

  properties (SetAccess = private)
    inputs
    outputs
    blob_names
    layer_names
    bottom_id_vecs
    top_id_vecs
  end
  properties (Dependent)
    blob_vec
    layer_vec
    name2blob_index
    name2layer_index
  end
  properties (Access = private)
    remote
    descriptions  % of the layers
  end

  methods
    function self = Net(varargin)
      if nargin == 0
        return
      elseif isstruct(varargin{1})  % one of a solver's nets
        net = varargin{1};
      elseif nargin == 2 || nargin == 3
        words = cellfun(@(word) {caffe.internal.checked_text(word, 'each argument of caffe.Net')}, varargin);
        net = caffe.internal.call('get_net', words([1, end:-1:2]));
      else
        error('demitasse:error', 'use caffe.Net(prototxt, phase) or caffe.Net(prototxt, weights, phase)');
      end
      self.remote = caffe.internal.Remote(net.handle);
      self.descriptions = net.layers;
      self.inputs = [cell(0, 1); net.inputs];
      self.outputs = [cell(0, 1); net.outputs];
      self.blob_names = [cell(0, 1); net.blobs];
      self.layer_names = {net.layers.name}';
      self.bottom_id_vecs = {net.layers.bottoms}';
      self.top_id_vecs = {net.layers.tops}';
    end

    function blob = blobs(self, name)
      blob = self.blob_at(position_of('blob', name, self.blob_names));
    end

    function layer = layers(self, name)
      layer = self.layer_at(position_of('layer', name, self.layer_names));
    end

    function blob = params(self, name, index)
      position = position_of('layer', name, self.layer_names);
      count = self.descriptions(position).params;
      if ~(isnumeric(index) && isscalar(index) && any(index == 1:count))
        error('demitasse:error', 'layer "%s" has %d parameters, numbered from 1', char(name), count);
      end
      blob = caffe.Blob(self.remote, {position, double(index)});
    end

    function outputs = forward(self, inputs)
      [~, outputs] = self.remote.call('forward', {}, checked_cells(inputs, 'forward'));
    end

    function input_diffs = backward(self, output_diffs)
      [~, input_diffs] = self.remote.call('backward', {}, checked_cells(output_diffs, 'backward'));
    end

    function forward_prefilled(self)
      self.remote.call('forward_prefilled', {});
    end

    function backward_prefilled(self)
      self.remote.call('backward_prefilled', {});
    end

    function reshape(self)
      self.remote.call('reshape', {});
    end

    function copy_from(self, weights)
      self.remote.call('copy_from', {caffe.internal.checked_text(weights, 'the name of the weights')});
    end

    function save(self, weights)
      self.remote.call('save', {caffe.internal.checked_text(weights, 'the name of the weights')});
    end

    function blobs = get.blob_vec(self)
      blobs = caffe.internal.row_of(numel(self.blob_names), @(i) self.blob_at(i));
    end

    function layers = get.layer_vec(self)
      layers = caffe.internal.row_of(numel(self.layer_names), @(i) self.layer_at(i));
    end

    function map = get.name2blob_index(self)
      map = containers.Map(self.blob_names, 1:numel(self.blob_names));
    end

    function map = get.name2layer_index(self)
      map = containers.Map(self.layer_names, 1:numel(self.layer_names));
    end
  end

  methods (Hidden)
    function blob = blob_at(self, position)
      blob = caffe.Blob(self.remote, self.blob_names(position));
    end

    function layer = layer_at(self, position)
      layer = caffe.Layer(self.remote, position, self.descriptions(position));
    end
  end
end

function position = position_of(what, name, names)
  name = caffe.internal.checked_text(name, ['the name of a ' what]);
  position = find(strcmp(names, name), 1, 'last');
  if isempty(position)
    caffe.internal.call('refuse_name', {what, name, names});
  end
end

function cells = checked_cells(cells, method)
  if ~iscell(cells)
    error('demitasse:error', '%s takes a cell array, as in net.%s({x})', method, method);
  end
  cells = cells(:)';
end
