library_sources += files('choice.c', 'jit.c', 'kernel.c', 'launch.c', 'parallel.c', 'program.c', 'source.c')
