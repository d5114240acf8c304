# A library, so that tests can run the commands on a catalog of their own.
ridgeline_find_sources(sources cli . ^main[.] ^standalone_libc[.])
ridgeline_find_sources(probe probe/command .)
ridgeline_add_layer(ridgeline_cli STATIC ${sources} ${probe})
target_link_libraries(ridgeline_cli PUBLIC ridgeline_harness PRIVATE ridgeline_build_commit CLI11::CLI11)
# CLI11 is slow to compile, and its speed does not matter.
set_source_files_properties(command_line.cpp PROPERTIES COMPILE_OPTIONS -O1)

ridgeline_add_program(ridgeline_command main.cpp)
target_link_libraries(ridgeline_command PRIVATE ridgeline_cli)
set_target_properties(ridgeline_command PROPERTIES OUTPUT_NAME ridgeline)

# The same command as one file that needs only glibc, for `fleet` to copy. It takes the library's own object files.
ridgeline_add_program(ridgeline_standalone main.cpp standalone_libc.cpp)
get_target_property(library_parts ridgeline LINK_LIBRARIES)
target_link_libraries(ridgeline_standalone PRIVATE ridgeline_cli ${library_parts})
target_link_options(ridgeline_standalone PRIVATE -static-libstdc++ -static-libgcc -s LINKER:--wrap=arc4random)
set_target_properties(ridgeline_standalone PROPERTIES OUTPUT_NAME ridgeline-standalone RIDGELINE_STANDALONE ON)
add_dependencies(ridgeline_command ridgeline_standalone)
