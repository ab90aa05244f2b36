classdef Solver < handle
  % solver = caffe.Solver(prototxt)

  properties (SetAccess = private)
    net
    test_nets
  end
  properties (Access = private)
    remote
  end

  methods
    function self = Solver(prototxt)
      solver = caffe.internal.call('get_solver', {caffe.internal.checked_text(prototxt, 'the name of the solver')});
      self.remote = caffe.internal.Remote(solver.handle);
      self.net = caffe.Net(solver.nets(1));
      self.test_nets = caffe.internal.row_of(numel(solver.nets) - 1, @(i) caffe.Net(solver.nets(i + 1)));
    end

    function iterations = iter(self)
      iterations = self.remote.call('iter', {});
    end

    function restore(self, solverstate)
      self.remote.call('restore', {caffe.internal.checked_text(solverstate, 'the name of the snapshot')});
    end

    function step(self, iterations)
      caffe.internal.check_counts(iterations, true, 'step takes a whole number of iterations');
      self.remote.call('step', {double(iterations)});
    end

    function solve(self)
      self.remote.call('solve', {});
    end
  end
end
