# The ready stacks lie in the build tree where they lie in an installed one.
file(GLOB stacks CONFIGURE_DEPENDS *.yaml)
foreach(stack IN LISTS stacks)
  configure_file(${stack} ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_DATADIR}/weir/stacks/ COPYONLY)
endforeach()
install(FILES ${stacks} DESTINATION ${CMAKE_INSTALL_DATADIR}/weir/stacks)
