# Every record file here must be listed, to be built into the library.
record_files = files(
  'h100.txt',
  'h200.txt',
)
