# The runtime names no module: each program that links it also links weir_modules.
weir_layer(weir_runtime_plan UNITY USES weir_base weir_guest_shared LIBRARIES ${CMAKE_DL_LIBS})

file(RELATIVE_PATH modules_from_bin ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/weir/modules)
set_property(SOURCE registry.cc PROPERTY COMPILE_DEFINITIONS WEIR_MODULES_FROM_BIN="${modules_from_bin}")
