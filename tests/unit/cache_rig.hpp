// A local cache and its source, on real files and under a virtual clock.
#pragma once

#include <fstream>

#include "labmods/local_cache/directory.hpp"
#include "support.hpp"

namespace weir::test {

using namespace labmods::caching;
namespace fs = std::filesystem;

class CacheRig final : public Host {
 public:
  explicit CacheRig(Bytes size = 1_MiB) {
    if (prepare(folder_, *this) != 0) throw std::runtime_error{"no cache"};
    set_limits(usage, folder_, *this, size);
  }

  std::string make(const std::string& name, size_t size) {
    const fs::path path = root_.path() / "share" / name;
    fs::create_directories(path.parent_path());
    std::ofstream{path} << std::string(size, 'x');
    fs::last_write_time(path, fs::file_time_type::clock::now() - 24h);
    return path;
  }

  Index index() {
    int error = 0;
    return Index::open(kernel_, folder_, time, error);
  }

  bool is_trusted(const std::string& path) {
    return is_fresh(index(), index().find(index().key_of(path)), path, ttl, time);
  }

  Fetcher::Outcome open(const std::string& path) {
    Folder folder{kernel_, *this, folder_, index()};
    const Request cause{.path = path};
    Fetcher fetcher{kernel_, folder, usage, ttl, cause};
    Found found = is_trusted(path) ? index().find(index().key_of(path)) : fetcher.look_up();
    if (!found) return Fetcher::Outcome::failed;
    index().note_use(*found.entry);
    return fetcher.fetch(found);
  }

  [[nodiscard]] uint64_t room_of_copies_on_disk() const {
    uint64_t room = 0;
    std::error_code none_yet;
    for (const auto& each : fs::recursive_directory_iterator{fs::path{folder_} / files_folder, none_yet}) {
      room += each.is_regular_file() ? room_for(each.file_size()).count : 0;
    }
    return room;
  }

  [[nodiscard]] fs::path folder() const { return folder_; }

  Instant now() override { return time; }
  ChannelId channel_for(ChannelId parent, Per /*per*/, const Caller& /*caller*/) override { return parent; }
  uint32_t lease_generation() override { return 0; }
  void recall_leases() override {}

  Instant time{1h};
  Duration ttl = 60s;
  Usage usage{};

 private:
  TemporaryDirectory root_;
  std::string folder_ = root_.path() / "cache" / folder_name;
  PlainCalls kernel_;
};

}  // namespace weir::test
