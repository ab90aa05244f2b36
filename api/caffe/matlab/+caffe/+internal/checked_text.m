function text = checked_text(text, what)
  if isa(text, 'string') && isscalar(text)
    text = char(text);
  end
  if ~ischar(text) || size(text, 1) > 1
    error('demitasse:error', '%s must be one line of text, but this is a %s array', what, class(text));
  end
end
