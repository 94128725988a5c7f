weir_module(sim_disk SOURCES sim_disk.cc)
