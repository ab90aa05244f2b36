classdef Link < handle
  % The pipes to one Python process. wire.py describes what goes through them.

  properties (SetAccess = private)
    is_open = false
  end
  properties
    released = {}  % handles that Python may forget; they travel with the next call
  end
  properties (Access = private)
    process
    requests
    replies
    calls = 0
    phase = 'idle'  % or 'sending' or 'receiving', which is where Ctrl-C leaves it
  end

  methods
    function self = Link()
      if isempty(getenv('DEMITASSE_PYTHON'))
        error('demitasse:error', 'DEMITASSE_PYTHON is not set; run the line that `demitasse matlab` prints');
      end
      [status, output] = system('"$DEMITASSE_PYTHON" -P -m demitasse.caffe.matlab 2>&1');
      if status ~= 0
        error('demitasse:error', 'cannot start demitasse with %s: %s', getenv('DEMITASSE_PYTHON'), strtrim(output));
      end
      started = jsondecode(regexp(output, '\{"folder".*\}', 'match', 'once'));
      self.process = started.process;
      self.requests = fopen([started.folder '/requests'], 'w');
      self.replies = fopen([started.folder '/replies'], 'r');
      self.is_open = true;
    end

    function close(self)
      if self.is_open
        self.is_open = false;
        self.stop_training();
        fclose_if_open(self.requests);
        fclose_if_open(self.replies);
      end
    end

    function [value, arrays] = call(self, name, parameters, arrays)
      if ~self.is_open
        error('demitasse:error', 'this net or solver is gone, as after caffe.reset_all(); create it again');
      end
      if nargin < 4
        arrays = {};
      end
      for i = 1:numel(arrays)
        if ~(isnumeric(arrays{i}) || islogical(arrays{i})) || ~isreal(arrays{i})
          error('demitasse:error', 'an array must hold real numbers, but this is a %s', class_of(arrays{i}));
        end
        arrays{i} = single(full(arrays{i}));
      end
      if ~strcmp(self.phase, 'idle')
        self.recover();
      end
      [value, arrays] = self.receive(self.send(name, parameters, arrays));
    end
  end

  methods (Access = private)
    function stop_training(self)
      if strcmp(self.phase, 'receiving')
        system(sprintf('kill -INT %d 2>/dev/null', self.process));
      end
    end

    function recover(self)
      if strcmp(self.phase, 'sending')
        self.lose('a call was interrupted while it was being sent');
      end
      self.stop_training();
      % A short request cannot block, even while Python is still writing the abandoned reply.
      self.receive(self.send('version', {}, {}));
    end

    function lose(self, cause)
      self.phase = 'idle';
      self.close();
      error('demitasse:error', '%s, so all nets and solvers are gone; create them again', cause);
    end

    function tag = send(self, name, parameters, arrays)
      self.calls = self.calls + 1;
      tag = sprintf('<demitasse %d>', self.calls);
      shapes = cell(size(arrays));
      for i = 1:numel(arrays)
        sizes = size(arrays{i});
        shapes{i} = num2cell(sizes(end:-1:1));
      end
      request = struct('tag', tag, 'folder', pwd(), 'name', name, 'arguments', {parameters}, ...
                       'shapes', {shapes}, 'released', {self.released});
      header = unicode2native([jsonencode(request) char(10)], 'UTF-8');
      self.released = {};
      self.phase = 'sending';
      try
        fwrite(self.requests, header);
        for i = 1:numel(arrays)
          fwrite(self.requests, arrays{i}, 'single');
        end
        if exist('OCTAVE_VERSION', 'builtin')  % MATLAB flushes each write, and has no fflush
          fflush(self.requests);
        end
      catch
        self.lose('the pipe to Python has been closed');
      end
      self.phase = 'receiving';
    end

    function [value, arrays] = receive(self, tag)
      while true
        line = fgets(self.replies);
        if ~ischar(line)
          self.lose('the Python process has ended');
        elseif ~strncmp(line, tag, numel(tag))
          continue
        end
        reply = jsondecode(line(numel(tag) + 1:end));
        value = reply.value;
        switch reply.kind
          case 'text'
            fprintf('%s', value);
          case 'warning'
            warning('demitasse:warning', '%s', value);
          case 'error'
            self.phase = 'idle';
            error('demitasse:error', '%s', value);
          otherwise
            break
        end
      end
      arrays = cell(numel(reply.shapes), 1);
      for i = 1:numel(arrays)
        sizes = reply.shapes(i).sizes;
        [numbers, count] = fread(self.replies, prod(sizes), 'single=>single');
        if count < prod(sizes)
          self.lose('the Python process has ended');
        end
        arrays{i} = reshape(numbers, [sizes(end:-1:1)' 1 1]);
      end
      self.phase = 'idle';
    end
  end
end

function fclose_if_open(file)
  if ~isempty(fopen(file))
    fclose(file);
  end
end

function text = class_of(thing)
  text = class(thing);
  if isnumeric(thing)
    text = ['complex ' text];
  end
end
