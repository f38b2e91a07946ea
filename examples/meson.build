# The library needs no toolkit to build. The examples call the driver themselves, so they need its
# header and something to link with: the driver, or the toolkit's stub.
example_programs = []
if not cc.links('#include <cuda.h>\nint main(void) { return cuInit(0); }',
    dependencies: cuda_driver, name: 'CUDA driver')
  warning('The examples are not built: they need cuda.h and libcuda.so. Set -Dtoolkit to a CUDA toolkit.')
  subdir_done()
endif

foreach name : ['gemv', 'moe_graph', 'decode_block']
  example_programs += executable(name, name + '.c',
    dependencies: [nvfp4_dep, cuda_driver])
endforeach

# Only to show that they compile as C++.
if get_option('tests') and add_languages('cpp', required: false, native: false)
  foreach name : ['gemv', 'moe_graph', 'decode_block']
    executable(name + '-cpp', configure_file(input: name + '.c', output: name + '.cpp', copy: true),
      dependencies: [nvfp4_dep, cuda_driver])
  endforeach
endif
