# The program that answers the seccomp notifications of those that the interposer cannot reach.
find_library(SECCOMP_LIBRARY seccomp REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(weir_supervisor ${sources})
weir_door(weir_supervisor FREESTANDING)
target_link_libraries(weir_supervisor PRIVATE ${SECCOMP_LIBRARY} Threads::Threads)
# It starts three times for each static program, and loading the C++ library would be most of that.
target_link_options(weir_supervisor PRIVATE -static-libstdc++ -static-libgcc)
set_target_properties(weir_supervisor PROPERTIES OUTPUT_NAME weir-supervisor
                                                 RUNTIME_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/weir)
install(TARGETS weir_supervisor DESTINATION ${CMAKE_INSTALL_LIBDIR}/weir)
# It is started in a static program's place, whose environment may lead to an older glibc.
weir_pin_libraries(weir_supervisor libc.so.6 ${SECCOMP_LIBRARY})
