# The ready stacks and policies lie in the build tree where they lie in an installed one.
file(GLOB_RECURSE stacks CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.yaml)
set(destination ${CMAKE_INSTALL_DATADIR}/weir/stacks)
foreach(stack IN LISTS stacks)
  configure_file(${stack} ${PROJECT_BINARY_DIR}/${destination}/${stack} COPYONLY)
endforeach()
install(DIRECTORY ./ DESTINATION ${destination} FILES_MATCHING PATTERN *.yaml)
