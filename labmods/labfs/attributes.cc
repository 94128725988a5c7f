// Operations on a file's attributes, and statfs.
#include <charconv>

#include <sys/xattr.h>

#include "operation.hpp"

namespace weir::labfs {
namespace {

int check_attribute_name(std::string_view name) {
  if (name.empty() || name.size() > files::longest_name) return -ERANGE;
  for (const std::string_view family : {"user.", "trusted.", "security."}) {
    if (name.starts_with(family)) return name == family || name.find('\0') != std::string_view::npos ? -EINVAL : 0;
  }
  return -EOPNOTSUPP;
}

}  // namespace

Task<int64_t> Operation::examine() {
  Place place;
  LABFS_TRY(co_await find_existing(place));
  call_.status = status_of(*place.node);
  // The kernel may check the mode before it asks to open a file, but the caller has this one open already.
  if (is_being_handed_over(*place.node) && may_access(*place.node, R_OK | W_OK) != 0) call_.status.mode |= DEFFILEMODE;
  if (request_.op == Op::stat) co_return 0;
  if (has_flag(files::flag::watches)) note_watch(*place.node);
  co_return call_.mode > 7 ? -EINVAL : may_access(*place.node, call_.mode);
}

Task<int64_t> Operation::set_attributes() {
  Place place;
  LABFS_TRY(co_await find_existing(place));
  Node& node = *place.node;
  LABFS_TRY(may_change(node));
  if (request_.op == Op::chmod && S_ISLNK(node.mode)) co_return -EOPNOTSUPP;
  touch(node, false);
  if (request_.op == Op::chmod) node.mode = (node.mode & S_IFMT) | (call_.mode & ALLPERMS);
  if (request_.op == Op::chown) {
    if (call_.user != files::id_unchanged) node.user = call_.user;
    if (call_.group != files::id_unchanged) node.group = call_.group;
    if (!node.is_directory()) node.drop_privileges();
  }
  if (request_.op == Op::utime) {
    const auto set = [&](int64_t& time, int64_t wanted, uint16_t late_bit) {
      const bool is_late = (call_.option & late_bit) != 0;
      if (wanted == files::time_unchanged && !is_late) return;
      time = wanted == files::time_now && !is_late ? now() : wanted;
      node.late_times = (node.late_times & ~late_bit) | (is_late ? late_bit : 0);
    };
    set(node.accessed, call_.first, files::late::accessed);
    set(node.modified, call_.second, files::late::modified);
  }
  call_.status = status_of(node);
  co_return 0;
}

Task<int64_t> Operation::extended_attribute() {
  using files::Attribute;
  const auto action = static_cast<Attribute>(call_.option);
  if (call_.option > uint32_t(Attribute::remove) || call_.first < 0) co_return -EINVAL;
  if (action == Attribute::set && call_.first > static_cast<int64_t>(files::largest_attribute)) co_return -E2BIG;
  if (call_.first > std::ssize(payload_)) co_return -EINVAL;
  Place place;
  LABFS_TRY(co_await find_existing(place));
  Node& node = *place.node;
  payload_ = payload_.first(static_cast<size_t>(call_.first));
  if (action == Attribute::list) co_return co_await list_attributes(node);

  const std::string_view name = request_.target;
  LABFS_TRY(check_attribute_name(name));
  if (name.starts_with("user.") && !S_ISREG(node.mode) && !node.is_directory()) {
    co_return action == Attribute::get ? -ENODATA : -EPERM;
  }
  LABFS_TRY(may_change(node));
  if (was_done_to(&node)) co_return 0;
  Key key{node.id, Key::Part::attribute};
  key.add(name);
  const Request examination{.kind = Kind::key_value, .op = Op::stat, .path = key.text()};
  const int64_t size = co_await next_.send(examination);
  const bool exists = size != -ENOENT;
  if (!exists && (action != Attribute::set || (call_.mode & XATTR_REPLACE) != 0)) co_return -ENODATA;
  if (action == Attribute::get) {
    if (size <= 0 || payload_.empty()) co_return size;
    if (size > std::ssize(payload_)) co_return -ERANGE;
    co_return co_await next_.get(key.text(), payload_);
  }
  if (action == Attribute::set && exists && (call_.mode & XATTR_CREATE) != 0) co_return -EEXIST;
  touch(node, false);
  if (action == Attribute::set) {
    volume_.put(key.text(), payload_);
  } else {
    volume_.erase(key.text());
  }
  co_return 0;
}

Task<int64_t> Operation::list_attributes(const Node& node) {
  std::string names;
  const bool shows_trusted = request_.guard == nullptr || request_.caller->user == 0;
  const Volume::Visit visit = [&](std::string_view key) {
    key.remove_prefix(Key::part_size);
    if (shows_trusted || !key.starts_with("trusted.")) names.append(key).push_back('\0');
    return names.size() <= files::largest_attribute;
  };
  const Key prefix{node.id, Key::Part::attribute};
  LABFS_TRY(co_await Volume::list(next_, prefix.text(), "", visit));
  if (names.size() > files::largest_attribute) co_return -E2BIG;
  co_return payload_.empty() ? std::ssize(names) : answer_with(std::as_bytes(std::span{names}));
}

Task<int64_t> Operation::report_space() {
  Place place;
  LABFS_TRY(co_await find_existing(place));
  kv::Usage usage;
  Request request{.kind = Kind::key_value, .op = Op::statfs, .size = {sizeof usage}};
  request.data = std::as_writable_bytes(std::span{&usage, 1});
  LABFS_TRY(co_await next_.send(request));
  files::Space space{usage.capacity,         usage.used,          volume_.block_size,  0,
                     system_.orphans.size(), usage.repaired_bits, usage.lost_stretches};
  std::vector<uint64_t> nodes;
  if ((request_.flags & files::flag::count_files) != 0 && system_.is_inspected) {
    // An inspection also gets the file numbers: as many as fit, starting at index `call_.first`.
    const size_t room = (std::max(payload_.size(), sizeof space) - sizeof space) / sizeof(uint64_t);
    std::string latest;
    const Volume::Visit visit = [&](std::string_view key) {
      if (key.size() < Key::part_size || key.starts_with(Key::orphans) || key.starts_with(latest + '/')) return true;
      latest = key.substr(0, Key::node_size - 1);
      if (space.files++ >= static_cast<uint64_t>(call_.first) && nodes.size() < room) {
        std::from_chars(key.data() + Key::all.size(), key.data() + latest.size(), nodes.emplace_back(), 16);
      }
      return true;
    };
    LABFS_TRY(co_await Volume::list(next_, Key::all, "", visit));
  }
  std::string answer{reinterpret_cast<const char*>(&space), sizeof space};
  for (const uint64_t& node : nodes) answer.append(reinterpret_cast<const char*>(&node), sizeof node);
  co_return answer_with(std::as_bytes(std::span{answer}));
}

}  // namespace weir::labfs
