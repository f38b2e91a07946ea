# Every file here must be listed, to be built into the library.
template_files = files(
)
