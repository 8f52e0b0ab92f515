- id: opscope-migrate
  name: opscope-migrate
  description: Rewrite uses of the old torch.autograd.profiler API.
  # The whole project is read, since a profiler's uses may be in files that the commit does not touch.
  entry: opscope-migrate .
  pass_filenames: false
  language: python
  types_or: [python, pyi, jupyter, c++, cuda]
