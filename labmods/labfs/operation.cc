// What all operations share: their start and end, and path resolution.
#include "operation.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <ctime>

namespace weir::labfs {
namespace {

constexpr int most_links = 40;

}  // namespace

Task<int64_t> Operation::run() {
  const bool has_call = request_.kind == Kind::file && !moves_data(request_.op);
  if (has_call) {
    if (request_.data.size() < sizeof call_) co_return -EINVAL;
    std::memcpy(&call_, request_.data.data(), sizeof call_);
    // Without this barrier, the compiler might reread a member from the client's memory after the check.
    asm volatile("" : : : "memory");
    payload_ = request_.data.subspan(sizeof call_);
  }
  // `call_.lock` is both input and output, so it is copied back to the client only once the result is recorded.
  const auto answer = [&](size_t from, size_t to) {
    if (has_call) std::memcpy(&request_.data[from], reinterpret_cast<std::byte*>(&call_) + from, to - from);
  };
  const std::optional<int64_t> earlier = earlier_result();
  int64_t result = earlier.value_or(0);
  if (!earlier) {
    call_.is_about_target = 0;
    result = co_await dispatch();
    answer(answers_whole_call_ ? 0 : offsetof(files::Call, is_about_target), sizeof call_);
    const bool has_effect = volume_.has_changes() || opened_ != nullptr || moved_ != nullptr ||
                            request_.op == Op::lock || (request_.op == Op::close && !answers_whole_call_);
    if (result >= 0 && has_effect) result = co_await commit(result);
    volume_.end_operation();
  }
  if (result < 0) co_return result;
  if (request_.op == Op::lock) answer(offsetof(files::Call, lock), offsetof(files::Call, is_about_target));
  if (has_call && has_flag(files::flag::takes_reference) && is_from_kernel()) {
    ++system_.kernel.references[call_.status.node];
  }
  if (has_call && mount_number() != 0 && (request_.op == Op::stat || request_.op == Op::open)) {
    call_.second = static_cast<int64_t>(count_outside_changes());
    answer(offsetof(files::Call, second), offsetof(files::Call, option));
  }
  co_return result;
}

Task<int64_t> Operation::dispatch() {
  if (request_.kind == Kind::key_value) return serve_as_store();
  switch (request_.op) {
    case Op::read:
    case Op::write: return transfer();
    case Op::open: return open();
    case Op::stat:
    case Op::access: return examine();
    case Op::readdir: return read_directory();
    case Op::readlink: return read_link();
    case Op::unlink:
    case Op::rmdir: return remove();
    case Op::rename: return rename();
    case Op::mkdir:
    case Op::symlink:
    case Op::mknod: return make();
    case Op::link: return link();
    case Op::chmod:
    case Op::chown:
    case Op::utime: return set_attributes();
    case Op::truncate:
    case Op::fallocate: return resize();
    case Op::xattr: return extended_attribute();
    case Op::statfs: return report_space();
    case Op::close:
      return call_.option == uint32_t(files::Closing::references) ? give_back_references() : use_open_file();
    default: return use_open_file();
  }
}

Task<int64_t> Operation::walk(files::Start start, std::string_view path, Follow follow, Place& place) {
  if (start.skipped > path.size() || path.find('\0') != std::string_view::npos) co_return -EINVAL;
  path.remove_prefix(start.skipped);
  uint64_t opened_in = 0;
  if (start.handle != 0) {
    OpenFile* file = nullptr;
    LABFS_TRY(system_.open_files.find_for(request_, start.handle, file));
    start.node = file->node;
    opened_in = file->directory;
  }
  // Only a caller with a queue may go on to read the shared cache.
  const bool publishes = request_.id.queue != 0;
  Node* at = volume_.find(start.node);
  Child child{start.node, 0};
  if (at == nullptr) LABFS_TRY(co_await volume_.load(next_, child, at));
  place = {};

  std::string expanded;
  for (int links = 0;;) {
    if (at->is_damaged && !system_.is_inspected && !(path.empty() && follow == Follow::never)) co_return -EBADMSG;
    place.node = at;
    path.remove_prefix(std::min(path.find_first_not_of('/'), path.size()));
    if (publishes) system_.publisher.publish(*at);
    if (!at->is_directory() && (!path.empty() || (place.has_slash && follow != Follow::never))) co_return -ENOTDIR;
    if (path.empty()) co_return arrive_at(place, opened_in);

    const std::string_view name = path.substr(0, path.find('/'));
    const uint64_t handed_over = handed_over_as(name);
    if (handed_over == 0) LABFS_TRY(may_access(*at, X_OK));
    if (name == ".." && at->id == files::root) co_return leave_for(path);
    path.remove_prefix(name.size());
    const bool is_last = path.find_first_not_of('/') == std::string_view::npos;
    const bool is_name = name != "." && name != "..";
    if (name.size() > files::longest_name) co_return -ENAMETOOLONG;
    if (is_last) place = {is_name ? at : nullptr, std::string{name}, nullptr, !path.empty(), links > 0};
    if (is_name) {
      if (!at->children) LABFS_TRY(co_await volume_.load_children(next_, *at));
      const auto entry = at->children->find(name);
      const bool is_missing = entry == at->children->end();
      if (publishes) system_.publisher.publish_name(*at, name, is_missing ? 0 : entry->second.node);
      if (is_missing && handed_over == 0) co_return is_last ? arrive_at(place, 0) : -ENOENT;
      if (!is_missing && handed_over != 0 && entry->second.node != handed_over) LABFS_TRY(may_access(*at, X_OK));
      child = is_missing ? Child{handed_over, 0} : entry->second;
    } else {
      child = {name == "." ? at->id : at->parent_or_device, 0};
    }
    if (system_.kernel.is_covered(child.node) && has_flag(files::flag::has_kernel))
      co_return files::goes_through_kernel;
    Node* inner = volume_.find(child.node);
    if (inner == nullptr) LABFS_TRY(co_await volume_.load(next_, child, inner));

    const bool follows = !is_last || follow == Follow::always || (follow == Follow::if_slash && !path.empty());
    if (!S_ISLNK(inner->mode) || !follows || inner->is_damaged) {
      at = inner;
      continue;
    }
    if (++links > most_links) co_return -ELOOP;
    if (publishes) system_.publisher.publish(*inner);
    expanded = inner->link_text + std::string{path};
    path = expanded;
    if (path.starts_with('/')) co_return leave_for(path);
  }
}

int64_t Operation::arrive_at(const Place& place, uint64_t opened_in) {
  const uint64_t directory = place.directory != nullptr ? place.directory->id : opened_in;
  return must_go_through_kernel(place.node, directory) ? files::goes_through_kernel : 0;
}

Task<int64_t> Operation::find_existing(Place& place) {
  const Follow follow = (request_.flags & files::flag::no_follow) != 0 ? Follow::if_slash : Follow::always;
  LABFS_TRY(co_await walk(call_.start, request_.path, follow, place));
  co_return place.node != nullptr ? 0 : -ENOENT;
}

int64_t Operation::leave_for(std::string_view path) {
  if (request_.kind != Kind::file) return -EXDEV;
  if (path.size() >= payload_.size() || path.size() > files::longest_path) return -ENAMETOOLONG;
  payload_[static_cast<size_t>(answer_with(std::as_bytes(std::span{path})))] = std::byte{};
  return files::leads_outside;
}

int64_t Operation::answer_with(std::span<const std::byte> bytes) {
  if (bytes.size() > payload_.size()) return -ERANGE;
  std::copy_n(bytes.data(), bytes.size(), payload_.begin());
  return std::ssize(bytes);
}

int Operation::may_access(const Node& node, uint32_t wanted) const {
  return request_.guard != nullptr ? request_.guard->may_access(*request_.caller, status_of(node), wanted) : 0;
}

int Operation::may_change(const Node& node) {
  return request_.guard != nullptr ? request_.guard->may_change(request_, status_of(node), call_) : 0;
}

void Operation::touch(Node& node, bool is_modified) {
  volume_.mark_changed(node);
  node.changed = now();
  if (!is_modified) return;
  note_changed_data(node);
  node.modified = now();
  node.late_times &= ~files::late::modified;
}

int64_t Operation::now() {
  if (now_ == 0) now_ = Duration{std::chrono::system_clock::now().time_since_epoch()}.count();
  return now_;
}

}  // namespace weir::labfs
