// Work on the files of one directory, whatever file system that is in. Each function returns what it has timed.
#pragma once

#include <string>
#include <vector>

namespace weir::bench {

using Figures = std::vector<double>;

/// Throws, with errno's text, unless `holds`.
void require(bool holds);

/// Calls a second: of a random 4 KiB `pread` in a file of 16 MiB that has been read before.
Figures cached_preads(const std::string& directory);
/// Files a second: of `open`, one `read` and `close`, among 1000 files of 16 KiB that have been read before.
Figures small_file_reads(const std::string& directory);
/// Files a second: of `open` with O_CREAT, one `write` of 16 KiB and `close`. Nothing is synced.
Figures small_file_creations(const std::string& directory);

/// Loops a second, of one of Filebench's personalities: "mail", "web" or "file_server"; or of "cycle", which creates,
/// writes, stats and unlinks one file. `scale` multiplies the files and the loops.
Figures mix(const std::string& directory, const std::string& personality, int scale = 1);
int loops_of_mix(const std::string& personality);

/// Calls a second of all threads together, with 1, 2 and 16 threads. Each has a cached file of 2 MiB, in which it reads
/// or overwrites 4 KiB at random places. Nothing is synced.
Figures thread_scaling(const std::string& directory, bool is_write);

/// Microseconds for an `open` and its `close`, while 1000 other files are open, and while 16,000 are.
Figures opens_among_open_files(const std::string& directory);

/// Writes the files for the next two functions, which expect no cache to have them.
Figures write_cold_files(const std::string& directory);
/// Milliseconds: of the slowest cached `pread` while another thread reads a cold file, and of that cold read.
Figures cached_reads_beside_cold_read(const std::string& directory);
/// Milliseconds: for eight threads to `stat` a cold file each, and for one thread to `stat` one.
Figures cold_stats(const std::string& directory);

/// Makes include.tar and include.git of /usr/include, in `directory`.
void pack_headers(const std::string& directory);
/// Seconds: of `tar x` with no sync, and then of `grep -r` and of `git status`, each after one run that is not timed.
/// `packed` is the directory that was given to `pack_headers`.
Figures real_programs(const std::string& directory, const std::string& packed);

}  // namespace weir::bench
