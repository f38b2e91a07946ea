library_sources += files('formats.c', 'numbers.c', 'quantize.c', 'scales.c')
