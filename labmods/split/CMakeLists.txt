weir_module(split SOURCES split.cc)
