#include "directory.hpp"

#include <fmt/core.h>
#include <sys/file.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>

#include <charconv>
#include <fstream>
#include <random>
#include <weir/copy_source.hpp>
#include <weir/text.hpp>

#include "network_file_systems.hpp"

namespace weir::labmods::caching {
namespace {

namespace fs = std::filesystem;

constexpr const char* new_index_file = "index.new";

decltype(Header::boot_id) boot_id() {
  decltype(Header::boot_id) id{};
  std::ifstream{"/proc/sys/kernel/random/boot_id"}.read(id.data(), id.size());
  return id;
}

uint64_t random_word() {
  std::random_device device;
  return uint64_t{device()} << 32U | device();
}

/// Removing a million copies takes long, so they are only moved aside here.
int make_index(const fs::path& folder, Kernel& kernel) {
  std::error_code error;
  const fs::path aside = folder / trash_folder / std::to_string(random_word());
  for (const char* name : {files_folder, names_folder, partial_folder, paths_file}) {
    if (!fs::exists(folder / name, error)) continue;
    fs::create_directories(aside, error);
    fs::rename(folder / name, aside / name, error);
  }
  const Buffer bytes{kernel, index_size(slots_per_step)};
  if (bytes.bytes.empty()) return ENOMEM;
  auto& header = *reinterpret_cast<Header*>(bytes.bytes.data());
  header.magic = index_magic;
  header.version = layout_version;
  header.seed = {random_word(), random_word()};
  header.boot_id = boot_id();
  header.slot_count = 1;
  header.bucket_count = slots_per_step;
  const OpenFile file{kernel, AT_FDCWD, (folder / new_index_file).c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0600};
  const int result = file ? file.write(bytes.bytes, 0) : file.error();
  if (result == 0) fs::rename(folder / new_index_file, folder / index_file, error);
  if (result == 0) return error.value();
  fs::remove(folder / new_index_file, error);
  return result;
}

/// The machine's clock has started again, and the pages of the index and of small copies may be of any age.
void recover(Folder& folder) {
  Header& header = folder.index.header();
  header.locked_at = Instant{};
  Update update{folder};
  if (!update) return;
  header.last_change = 0;
  header.unknown_change = 0;
  std::ranges::fill(header.changes, 0);
  std::ranges::fill(header.tree_changes, 0);
  std::ranges::fill(header.writers, 0);
  for (uint32_t slot = 0; slot < folder.index.size(); ++slot) {
    Entry& entry = folder.index.at(slot);
    entry.record.checked_at = {};
    entry.record.is_unverified = true;
    header.opens = std::max(header.opens.load(), folder.index.use_at(slot).used.load());
  }
  update.rebuild();
  header.has_strays = true;
  header.boot_id = boot_id();
}

std::optional<Key> key_named(const std::string& name) {
  Key key;
  const auto read = [&](size_t at, uint64_t& half) {
    return std::from_chars(&name[at], &name[at + 16], half, 16).ptr == &name[at + 16];
  };
  return name.size() == 32 && read(0, key.high) && read(16, key.low) ? std::optional{key} : std::nullopt;
}

template <class Iterator = fs::directory_iterator, class Visit>
void each_in(const fs::path& directory, Visit visit) {
  std::error_code error;
  for (Iterator each{directory, error}, end; !error && each != end; each.increment(error)) visit(*each);
}

void remove_abandoned_partials(Folder& folder) {
  each_in(fs::path{folder.path} / partial_folder, [&](const fs::path& path) {
    const OpenFile file{folder.kernel, AT_FDCWD, path.c_str(), O_RDONLY | O_NOFOLLOW};
    // A fetch that has just made the file has yet to lock it.
    struct stat status {};
    if (!file.status(status) || (status.st_size == 0 && std::time(nullptr) - status.st_ctime < 10)) return;
    Update update{folder};
    if (!update || ::flock(file.get(), LOCK_EX | LOCK_NB) != 0) return;
    Found found = folder.index.find(key_named(path.filename()).value_or(Key{}));
    if (found && found.record.tag == 0) update.drop_copy(found);
    ::unlink(path.c_str());
  });
}

void remove_strays(Folder& folder) {
  const auto remove_unless_held = [&](const fs::path& path, Key key) {
    const Update update{folder};
    if (update && folder.index.find(key).record.held == 0_B) ::unlink(path.c_str());
  };
  each_in(fs::path{folder.path} / names_folder,
          [&](const fs::path& path) { remove_unless_held(path, key_named(path.filename()).value_or(Key{})); });
  const std::string copies = fs::path{folder.path} / files_folder;
  each_in<fs::recursive_directory_iterator>(copies, [&](const fs::path& path) {
    int error = 0;
    if (!Index::open(folder.kernel, folder.path, folder.clock.now(), error)) return;
    remove_unless_held(path, folder.index.key_of(std::string_view{path.native()}.substr(copies.size())));
  });
}

}  // namespace

Result<> check_directory(const fs::path& directory) {
  const auto refuse = [&](std::string_view cause) {
    return bad_input({}, fmt::format("{} cannot hold a cache: {}", in_quotes(directory.native()), cause));
  };
  if (directory.native().size() + std::strlen(folder_name) >= longest_path) return refuse("its path is too long");
  if (!source_of_copy((directory / "").native()).empty()) return refuse("it lies in another cache");
  bool is_nearest = true;
  for (fs::path path = directory / folder_name; path.has_relative_path(); path = path.parent_path()) {
    struct stat status {};
    if (::lstat(path.c_str(), &status) != 0) continue;
    const std::string name = path == directory ? "it" : in_quotes(path.native());
    if (!S_ISDIR(status.st_mode)) return refuse(name + " is not a directory");
    // Machines would not share a mapped index.
    if (struct statfs mount{}; std::exchange(is_nearest, false) && ::statfs(path.c_str(), &mount) == 0 &&
                               is_network_file_system(static_cast<uint32_t>(mount.f_type))) {
      return refuse("it is on a network or FUSE file system; name a directory on a local disk");
    }
    const bool is_own = path.native().size() >= directory.native().size();
    const char* advice = "; name a new directory in it, which Weir makes for you alone";
    if (is_own && status.st_uid != ::geteuid()) return refuse(name + " belongs to another user" + advice);
    if (is_own && (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) return refuse("other users can write " + name + advice);
    if ((status.st_mode & (S_IWOTH | S_ISVTX)) == S_IWOTH) {
      return refuse("other users could replace it, since they can write " + name + " and that is not sticky");
    }
  }
  return {};
}

Result<> check_size(Bytes size) {
  if (size >= 64_KiB) return {};
  return bad_input({}, "a cache needs at least 64KiB; write a size with its unit, such as 100GiB");
}

Result<> check_apart(const std::string& directory, const std::string& source) {
  const bool is_inside = is_within(directory, source);
  if (!is_inside && !is_within(source, directory)) return {};
  return bad_input({}, fmt::format("the cache {} {} the cached path {}; name a directory of its own, on a local disk",
                                   in_quotes(directory), is_inside ? "lies inside" : "contains", in_quotes(source)));
}

int prepare(const fs::path& folder, Host& clock) {
  PlainCalls kernel;
  fs::path made;
  for (const fs::path& name : folder) {
    if (::mkdir((made /= name).c_str(), 0700) != 0 && errno != EEXIST && ::access(made.c_str(), F_OK) != 0) {
      return ::mkdir(made.c_str(), 0700) != 0 ? errno : EAGAIN;
    }
  }
  // Another user may have made the directory first.
  if (!check_directory(folder.parent_path())) return EPERM;
  int error = 0;
  const auto open = [&] { return Index::open(kernel, folder.native(), clock.now(), error); };
  const auto is_ready = [&](Index index) { return index && index.header().boot_id == boot_id(); };
  if (!is_ready(open())) {
    const OpenFile lock{kernel, AT_FDCWD, folder.c_str(), O_RDONLY | O_DIRECTORY};
    for (const Instant end = clock.now() + 10s; ::flock(lock.get(), LOCK_EX | LOCK_NB) != 0; pause_for(kernel, 1ms)) {
      if (errno != EWOULDBLOCK || clock.now() > end) return errno;
    }
    if (!open() && (error == ENOENT || error == EUCLEAN)) error = make_index(folder, kernel);
    const Index index = error == 0 ? open() : Index::known({});
    if (!index) return error;
    if (Folder opened{kernel, clock, folder.native(), index}; !is_ready(index)) recover(opened);
    if (!is_ready(index)) return EAGAIN;
  }
  return ::mkdir((folder / partial_folder).c_str(), 0700) == 0 || errno == EEXIST ? 0 : errno;
}

void set_limits(Usage& usage, const fs::path& folder, Host& clock, std::optional<Bytes> size) {
  PlainCalls kernel;
  int error = 0;
  const Index index = Index::open(kernel, folder.native(), clock.now(), error);
  struct statvfs disk {};
  ::statvfs(folder.c_str(), &disk);
  usage.can_execute = (disk.f_flag & ST_NOEXEC) == 0;
  // The cache's own copies count as free, or it would shrink from run to run.
  const Bytes own = index ? used_room(index.header()) : 0_B;
  usage.size_limit = size.value_or(Bytes{(disk.f_bavail * disk.f_frsize + own.count) / 2});
  if (index) index.header().size_limit = usage.size_limit.load().count;
}

void sweep(const fs::path& folder, Host& clock, Usage& usage) {
  PlainCalls kernel;
  int error = 0;
  const Index index = Index::open(kernel, folder.native(), clock.now(), error);
  if (!index) return;
  Folder opened{kernel, clock, folder.native(), index};
  index.header().size_limit = usage.size_limit.load().count;
  const bool has_strays = index.header().has_strays;
  remove_abandoned_partials(opened);
  // In steps, so that programs get the lock in between.
  for (bool is_over = true; is_over;) {
    Update update{opened};
    const Bytes used = update ? used_room(opened.index.header()) : 0_B;
    const Bytes limit = usage.size_limit;
    is_over = used > limit && update.make_room(0_B, std::max(limit, used - std::min(used, 4_MiB)), usage.evictions);
  }
  std::error_code ignored;
  fs::remove_all(folder / trash_folder, ignored);
  if (!has_strays) return;
  remove_strays(opened);
  if (const Update update{opened}; update) opened.index.header().has_strays = false;
}

Result<Bytes> forget(const fs::path& folder, Host& clock, std::string_view source) {
  PlainCalls kernel;
  int error = prepare(folder, clock);
  const Index index = error == 0 ? Index::open(kernel, folder.native(), clock.now(), error) : Index::known({});
  errno = error;
  if (!index) return system_failure(fmt::format("cannot open the cache {}", in_quotes(folder.parent_path().native())));
  Folder opened{kernel, clock, folder.native(), index};
  Changes{index}.note_tree(source, clock.now());
  Bytes freed{};
  bool is_locked = true;
  const auto drop = [&](std::string_view path) {
    Update update{opened};
    is_locked = is_locked && update;
    Found found = update ? opened.index.find(opened.index.key_of(path)) : Found{};
    freed += found.record.held;
    if (found) update.drop_copy(found);
  };
  // Dropping a copy removes the directories that it leaves empty, so the walk comes first.
  const std::string copies = folder / files_folder;
  std::vector<std::string> paths{std::string{source}};
  each_in<fs::recursive_directory_iterator>(copies + std::string{source}, [&](const fs::path& path) {
    paths.push_back(path.native().substr(copies.size()));
  });
  std::ranges::for_each(paths, drop);
  // The time of a change is rounded up.
  while (!Changes{index}.is_unchanged(source, {}, clock.now()) &&
         coarse(clock.now() + 100ms) > index.header().last_change)
    pause_for(kernel, 10ms);
  if (!is_locked) return fail("another process has not let go of the cache's lock; it may be stopped");
  return freed;
}

Result<> remove_cache(const fs::path& folder) {
  // The index goes first, so that programs stop using the rest.
  for (const char* name : {index_file, new_index_file, paths_file, partial_folder, names_folder, files_folder,
                           aliases_folder.data() + 1, renames_file.data() + 1, trash_folder}) {
    std::error_code error;
    fs::remove_all(folder / name, error);
    if (error) return fail(fmt::format("cannot remove {}: {}", in_quotes((folder / name).native()), error.message()));
  }
  ::rmdir(folder.c_str());
  return {};
}

}  // namespace weir::labmods::caching
