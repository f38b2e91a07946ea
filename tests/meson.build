criterion = dependency('criterion')

foreach folder : ['sim', 'support', 'probe', 'unit', 'kernels', 'api', 'tools']
  subdir(folder)
endforeach
