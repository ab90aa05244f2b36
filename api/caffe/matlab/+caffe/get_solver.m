function solver = get_solver(prototxt)
  % The same as caffe.Solver.
  solver = caffe.Solver(prototxt);
end
