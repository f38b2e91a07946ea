criterion = dependency('criterion')

foreach folder : ['sim', 'support', 'unit', 'kernels', 'api', 'tools']
  subdir(folder)
endforeach
