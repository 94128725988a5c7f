// Operations on names. Errors are checked in the same order as in the kernel.
#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include <cstdio>

#include "operation.hpp"

namespace weir::labfs {
namespace {

constexpr uint32_t most_hard_links = 65000;

uint32_t access_for(uint32_t flags) {
  const uint32_t mode = flags & O_ACCMODE;
  return (mode != O_WRONLY ? R_OK : 0) | (mode != O_RDONLY || (flags & O_TRUNC) != 0 ? W_OK : 0);
}

/// The kernel adds this flag when it opens a file to execute it.
constexpr uint32_t to_execute = 0x20;

}  // namespace

int64_t Operation::check_open(const Node& node, uint32_t flags) {
  if ((flags & O_DIRECTORY) != 0 && !node.is_directory()) return -ENOTDIR;
  if ((flags & O_PATH) != 0) return 0;
  if (S_ISLNK(node.mode)) return -ELOOP;
  if (node.is_directory() && ((flags & O_CREAT) != 0 || access_for(flags) != R_OK)) return -EISDIR;
  if (is_from_kernel() && end_hand_over(node)) return 0;
  const int error = may_access(node, is_from_kernel() && (flags & to_execute) != 0 ? X_OK : access_for(flags));
  if (error != 0 || node.is_directory() || S_ISREG(node.mode)) return error;
  return has_flag(files::flag::has_kernel) ? files::goes_through_kernel : -ENXIO;
}

/// The file's mode was checked when the caller opened it.
Task<int64_t> Operation::take_over() {
  OpenFile* file = nullptr;
  if (!CallerTable::has_handle(call_.start.handle) || has_flag(files::flag::in_caller_table)) co_return -EINVAL;
  LABFS_TRY(system_.open_files.find_for(request_, call_.start.handle, file));
  Node* node = nullptr;
  const Child which{file->node, 0};
  LABFS_TRY(co_await volume_.load(next_, which, node));
  if (!system_.open_files.make_room()) co_return -ENFILE;
  call_.option = file->flags;
  opened_ = node;
  opened_in_ = file->directory;
  opened_at_ = file->position;
  co_return 0;
}

Task<int64_t> Operation::open() {
  uint32_t& flags = call_.option;
  if ((flags & O_PATH) != 0) flags &= O_PATH | O_DIRECTORY | O_NOFOLLOW;
  if ((flags & O_TMPFILE) == O_TMPFILE) co_return -EOPNOTSUPP;
  const bool creates = (flags & O_CREAT) != 0;
  const bool must_create = creates && (flags & O_EXCL) != 0;
  if (creates && (flags & O_DIRECTORY) != 0) co_return -EINVAL;
  if ((call_.tether == 0) != (request_.id.queue == 0) || call_.tether > INT64_MAX - files::liveness_lock_size)
    co_return -EINVAL;
  if (has_flag(files::flag::takes_over)) co_return co_await take_over();
  const bool is_callers = has_flag(files::flag::in_caller_table);
  OpenFile* callers_file = nullptr;
  if (is_callers && !CallerTable::has_handle(call_.tether)) co_return -EINVAL;
  if (is_callers) LABFS_TRY(system_.open_files.find_for(request_, call_.tether, callers_file));

  Place place;
  const bool follows = !must_create && (flags & O_NOFOLLOW) == 0;
  const int64_t found = co_await walk(call_.start, request_.path, follows ? Follow::always : Follow::if_slash, place);
  if (creates && place.has_slash && place.directory != nullptr) co_return -EISDIR;
  if (found < 0) co_return found;
  if (place.node == nullptr && !creates) co_return -ENOENT;
  if (!is_callers && !system_.open_files.make_room()) co_return -ENFILE;

  Node* node = place.node;
  if (node == nullptr) {
    LABFS_TRY(may_create(place, false));
    node = &create(place, S_IFREG | (call_.mode & ALLPERMS));
  } else if (!was_done_to(node)) {
    if (must_create) co_return -EEXIST;
    LABFS_TRY(check_open(*node, flags));
    if ((flags & O_TRUNC) != 0) LABFS_TRY(co_await truncate(*node, 0));
  }
  flags &= ~uint32_t{O_CREAT | O_EXCL | O_TRUNC | O_NOCTTY | O_CLOEXEC};
  call_.status = status_of(*node);
  opened_ = node;
  opened_in_ = place.directory != nullptr ? place.directory->id : 0;
  if (!payload_.empty()) payload_[0] = place.has_links ? files::opened_through_link : std::byte{};
  co_return 0;
}

int Operation::may_create(const Place& place, bool is_directory) const {
  if (place.node != nullptr) return -EEXIST;
  if ((place.has_slash && !is_directory) || place.directory->links == 0) return -ENOENT;
  return may_access(*place.directory, W_OK | X_OK);
}

int Operation::may_remove(const Place& place) const {
  if (request_.guard == nullptr) return 0;
  return request_.guard->may_remove(*request_.caller, status_of(*place.directory), status_of(*place.node));
}

Node& Operation::create(const Place& place, uint32_t mode) {
  const Node& directory = *place.directory;
  const bool inherits_group = (directory.mode & S_ISGID) != 0;
  Node& node =
      volume_.create(volume_.random_number(), {.accessed = now(),
                                               .modified = now(),
                                               .mode = mode | (inherits_group && S_ISDIR(mode) ? S_ISGID : 0),
                                               .user = request_.caller->user,
                                               .group = inherits_group ? directory.group : request_.caller->group,
                                               .links = S_ISDIR(mode) ? 2U : 1U});
  attach(*place.directory, place.name, node);
  return node;
}

void Operation::attach(Node& directory, std::string_view name, Node& node) {
  volume_.add_entry(directory, name, node);
  touch(directory, true);
  touch(node, false);
  node.last_directory = directory.id;
  if (!node.is_directory()) return;
  ++directory.links;
  node.parent_or_device = directory.id;
}

void Operation::detach(const Place& place) {
  volume_.remove_entry(*place.directory, place.name);
  touch(*place.directory, true);
  if (place.node->is_directory()) --place.directory->links;
}

void Operation::unlink(const Place& place, bool is_replaced) {
  Node& node = *place.node;
  detach(place);
  touch(node, false);
  node.links = node.is_directory() ? 0 : node.links - 1;
  if (node.links == 0) lose_last_name(node, is_replaced);
}

Task<int64_t> Operation::make() {
  uint32_t mode = call_.mode & (S_IFMT | ALLPERMS);
  if (request_.op == Op::mkdir) mode = S_IFDIR | (mode & (ACCESSPERMS | S_ISVTX));
  if (request_.op == Op::symlink) {
    if (request_.target.empty()) co_return -ENOENT;
    if (request_.target.size() > files::longest_path) co_return -ENAMETOOLONG;
    if (request_.target.find('\0') != std::string_view::npos) co_return -EINVAL;
    mode = S_IFLNK | ACCESSPERMS;
  }
  if (request_.op == Op::mknod) {
    if ((mode & S_IFMT) == 0) mode |= S_IFREG;
    if (S_ISDIR(mode)) co_return -EPERM;
    if (!S_ISREG(mode) && !S_ISFIFO(mode) && !S_ISSOCK(mode) && !S_ISCHR(mode) && !S_ISBLK(mode)) co_return -EINVAL;
  }
  Place place;
  LABFS_TRY(co_await walk(call_.start, request_.path, Follow::never, place));
  if (!was_done_to(place.node)) {
    LABFS_TRY(may_create(place, S_ISDIR(mode)));
    if (request_.op == Op::mknod) LABFS_TRY(may_change(*place.directory));
    place.node = &create(place, mode);
    if (S_ISCHR(mode) || S_ISBLK(mode)) place.node->parent_or_device = static_cast<uint64_t>(call_.first);
    if (S_ISLNK(mode)) place.node->size = (place.node->link_text = request_.target).size();
  }
  call_.status = status_of(*place.node);
  co_return 0;
}

Task<int64_t> Operation::link() {
  Place from;
  Place to;
  LABFS_TRY(co_await find_existing(from));
  call_.is_about_target = 1;
  LABFS_TRY(co_await walk(call_.target_start, request_.target, Follow::never, to));
  Node& node = *from.node;
  call_.status = status_of(node);
  if (was_done_to(&node)) co_return 0;
  LABFS_TRY(may_create(to, false));
  LABFS_TRY(may_change(node));
  if (node.is_directory()) co_return -EPERM;
  if (node.links == 0 || node.links >= most_hard_links) co_return node.links == 0 ? -ENOENT : -EMLINK;
  attach(*to.directory, to.name, node);
  ++node.links;
  call_.status = status_of(node);
  co_return 0;
}

Task<int64_t> Operation::remove() {
  Place place;
  LABFS_TRY(co_await walk(call_.start, request_.path, Follow::never, place));
  const bool wants_directory = request_.op == Op::rmdir;
  if (place.directory == nullptr) {
    if (!wants_directory) co_return -EISDIR;
    co_return place.name.empty() ? -EBUSY : (place.name == "." ? -EINVAL : -ENOTEMPTY);
  }
  if (was_done_to(place.directory)) co_return 0;
  if (place.node == nullptr) co_return -ENOENT;
  const bool is_directory = place.node->is_directory();
  if (place.has_slash && !wants_directory) co_return is_directory ? -EISDIR : -ENOTDIR;
  LABFS_TRY(may_remove(place));
  if (is_directory != wants_directory) co_return is_directory ? -EISDIR : -ENOTDIR;
  if (is_directory) {
    LABFS_TRY(co_await volume_.load_children(next_, *place.node));
    if (!place.node->children->empty()) co_return -ENOTEMPTY;
  }
  unlink(place);
  co_return 0;
}

/// Returns 1 if `inner` is `directory`, or lies anywhere under it.
Task<int64_t> Operation::contains(const Node& directory, Node* inner) {
  while (directory.is_directory() && inner->id != files::root && inner != &directory) {
    const Child parent{inner->parent_or_device, 0};
    LABFS_TRY(co_await volume_.load(next_, parent, inner));
  }
  co_return inner == &directory ? 1 : 0;
}

/// Returns 1 if the rename has nothing to do.
Task<int64_t> Operation::check_rename(const Place& from, const Place& to) {
  const bool exchanges = call_.option == RENAME_EXCHANGE;
  if (from.directory == nullptr) co_return -EBUSY;
  if (to.directory == nullptr) co_return call_.option == RENAME_NOREPLACE ? -EEXIST : -EBUSY;
  if (was_done_to(from.directory)) co_return 1;
  if (from.node == nullptr || (exchanges && to.node == nullptr)) co_return -ENOENT;
  if (from.node->is_damaged || (exchanges && to.node->is_damaged)) co_return -EBADMSG;
  if (call_.option == RENAME_NOREPLACE && to.node != nullptr) co_return -EEXIST;
  const bool is_directory = from.node->is_directory();
  if (exchanges && to.has_slash && !to.node->is_directory()) co_return -ENOTDIR;
  if (!is_directory && (from.has_slash || (to.has_slash && !exchanges))) co_return -ENOTDIR;
  int64_t is_within = co_await contains(*from.node, to.directory);
  if (is_within != 0) co_return is_within < 0 ? is_within : -EINVAL;
  if (to.node != nullptr) is_within = co_await contains(*to.node, from.directory);
  if (is_within != 0) co_return is_within < 0 ? is_within : (exchanges ? -EINVAL : -ENOTEMPTY);
  if (from.node == to.node) co_return 1;

  LABFS_TRY(may_remove(from));
  LABFS_TRY(to.node == nullptr ? may_create(to, true) : may_remove(to));
  const bool replaces = to.node != nullptr && !exchanges;
  if (replaces && is_directory != to.node->is_directory()) co_return is_directory ? -ENOTDIR : -EISDIR;
  if (from.directory != to.directory) {
    if (is_directory) LABFS_TRY(may_access(*from.node, W_OK));
    if (exchanges && to.node->is_directory()) LABFS_TRY(may_access(*to.node, W_OK));
  }
  if (!replaces || !is_directory) co_return 0;
  LABFS_TRY(co_await volume_.load_children(next_, *to.node));
  co_return to.node->children->empty() ? 0 : -ENOTEMPTY;
}

Task<int64_t> Operation::rename() {
  if (call_.option > RENAME_EXCHANGE) co_return -EINVAL;
  Place from;
  Place to;
  LABFS_TRY(co_await walk(call_.start, request_.path, Follow::never, from));
  call_.is_about_target = 1;
  LABFS_TRY(co_await walk(call_.target_start, request_.target, Follow::never, to));
  const int64_t verdict = co_await check_rename(from, to);
  if (verdict != 0) co_return std::min<int64_t>(verdict, 0);
  detach(from);
  if (call_.option == RENAME_EXCHANGE) {
    detach(to);
    attach(*from.directory, from.name, *to.node);
  } else if (to.node != nullptr) {
    unlink(to, true);
  }
  attach(*to.directory, to.name, *from.node);
  co_return 0;
}

Task<int64_t> Operation::read_directory() {
  OpenFile* file = nullptr;
  LABFS_TRY(system_.open_files.find_for(request_, call_.start.handle, file));
  if ((file->flags & O_PATH) != 0) co_return -EBADF;
  Place place;
  LABFS_TRY(co_await find_existing(place));
  Node& directory = *place.node;
  if (directory.id != file->node || !directory.is_directory()) co_return -ENOTDIR;
  if (payload_.size() < 3 * sizeof(files::DirectoryEntry) + 3 + files::longest_name) co_return -EINVAL;
  LABFS_TRY(co_await volume_.load_children(next_, directory));

  // A file's number gives access to the file, so show numbers only to callers that could look the file up.
  const bool shows_numbers = may_access(directory, X_OK) == 0;
  size_t filled = 0;
  const auto add = [&](std::string_view name, Child child) {
    const files::DirectoryEntry entry{shows_numbers ? child.node : files::root, child.type,
                                      static_cast<uint8_t>(name.size())};
    if (payload_.size() - filled < sizeof entry + name.size()) return false;
    std::memcpy(&payload_[filled], &entry, sizeof entry);
    std::memcpy(&payload_[filled + sizeof entry], name.data(), name.size());
    filled += sizeof entry + name.size();
    return true;
  };
  std::string_view after = request_.target;
  if (after.empty() && CallerTable::has_handle(call_.start.handle)) system_.publisher.publish_listing(directory);
  if (after.empty() && directory.links > 0) {
    add(".", directory.as_child());
    add("..", {directory.parent_or_device, DT_DIR});
  }
  if (after == "..") after = {};
  for (auto entry = directory.children->upper_bound(after); entry != directory.children->end(); ++entry) {
    if (!add(entry->first, entry->second)) break;
  }
  co_return static_cast<int64_t>(filled);
}

Task<int64_t> Operation::read_link() {
  Place place;
  LABFS_TRY(co_await find_existing(place));
  if ((request_.flags & files::flag::whole_path) == 0) {
    co_return S_ISLNK(place.node->mode) ? answer_with(std::as_bytes(std::span{place.node->link_text})) : -EINVAL;
  }
  co_return co_await answer_with_path(place, system_.open_files.find(call_.start.handle));
}

/// A file does not know its names. It is looked for where it was opened, and where it was last given a name.
Task<int64_t> Operation::answer_with_path(Place place, const OpenFile* opened) {
  Node* at = place.directory != nullptr ? place.directory : place.node;
  std::string path = place.directory != nullptr ? '/' + place.name : "";
  // The request's own path usually has the names, which saves searching each directory.
  std::string_view known = request_.path.substr(0, request_.path.size() - std::min(path.size(), request_.path.size()));
  while (at->id != files::root) {
    const uint64_t inner = at->id;
    const std::array parents{at->is_directory() ? at->parent_or_device : (opened != nullptr ? opened->directory : 0),
                             at->last_directory};
    std::string_view name;
    for (const uint64_t parent : parents) {
      if (parent == 0 || !name.empty()) continue;
      const Child which{parent, 0};
      const int64_t found = co_await volume_.load(next_, which, at);
      if (found < 0 && found != -ENOENT) co_return found;
      if (found < 0 || !at->is_directory()) continue;
      LABFS_TRY(co_await volume_.load_children(next_, *at));
      auto entry = at->children->find(last_name_in(known));
      if (entry == at->children->end() || entry->second.node != inner)
        entry = std::ranges::find(*at->children, inner, [](const auto& each) { return each.second.node; });
      if (entry != at->children->end()) name = entry->first;
    }
    if (name.empty()) co_return -ENOENT;
    path.insert(0, '/' + std::string{name});
    known = known.substr(0, known.rfind('/'));
    if (path.size() > files::longest_path) co_return -ENAMETOOLONG;
  }
  co_return answer_with(std::as_bytes(std::span{path}));
}

}  // namespace weir::labfs
