library_sources += files('choice.c', 'clusters.c', 'jit.c', 'kernel.c', 'launch.c', 'parallel.c', 'program.c', 'source.c')
