kernel_cases = static_library('kernel_cases', 'batch.c', 'draw.c', 'spread.c', dependencies: support_dep)

kernels_test = executable('kernels_test',
  'blackwell_test.c', 'early_test.c', 'fp4_test.c', 'fp8_test.c', 'graph_test.c', 'known_epilogues_test.c',
  'known_test.c', 'large_test.c', 'quantize_test.c', 'routed_test.c', 'spread_test.c', 'stages_test.c',
  link_with: kernel_cases,
  dependencies: [criterion, support_dep])
# Each test already uses every core, and processes that share a GPU take turns.
test('kernels', kernels_test, args: ['--jobs=2'], suite: 'kernels', timeout: 900, depends: sim_libraries, priority: 10)

test('assemble',
  executable('assemble_test', 'assemble_test.c', 'native_code_test.c',
    link_with: kernel_cases, dependencies: [criterion, support_dep]),
  suite: 'kernels', timeout: 900, priority: 9)

test('sample', executable('nvfp4-sample', 'sample.c', link_with: kernel_cases, dependencies: support_dep),
  suite: 'kernels', timeout: 120, depends: sim_libraries)
