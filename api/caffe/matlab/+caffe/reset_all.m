function reset_all()
  % Free every net and solver, by ending the Python process that holds them.
  link = caffe.internal.current_link(false);
  if ~isempty(link)
    link.close();
  end
end
