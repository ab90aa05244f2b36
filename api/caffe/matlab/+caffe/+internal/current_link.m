function link = current_link(start)
  % The link that new nets and solvers use. Python starts when it is first needed, unless `start` is false.
  persistent current
  mlock();  % so that `clear all` does not leave a process behind for each run of a script
  if (isempty(current) || ~current.is_open) && (nargin == 0 || start)
    current = caffe.internal.Link();
  end
  link = current;
end
