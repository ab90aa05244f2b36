function objects = row_of(count, make)
  % [make(1) ... make(count)], which Octave cannot concatenate when they are objects.
  objects = [];
  if count > 0
    objects = make(1);
  end
  for i = 2:count
    objects(i) = make(i);
  end
end
