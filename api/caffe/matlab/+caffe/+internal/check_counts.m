function check_counts(numbers, is_single, complaint)
  % Whole numbers from 0 up: one of them, or a vector.
  if ~(isnumeric(numbers) && isreal(numbers) && (isscalar(numbers) || ~is_single && isvector(numbers)) ...
       && all(isfinite(numbers) & numbers >= 0 & numbers == fix(numbers)))
    error('demitasse:error', '%s', complaint);
  end
end
