// What a request does with the cache. All that needs a system call waits for the second `submit`, which may block.
#include "local_cache.hpp"

#include <linux/futex.h>

#include <climits>

namespace weir::labmods {
namespace {

using namespace caching;

/// A program that has read this much of a large file is taken to want the rest.
constexpr Bytes prefetch_after = 256_KiB;
/// Whoever is removing the cache has time to finish.
constexpr Duration pause_before_repair = 3s;
constexpr Duration directory_identity_ttl = 10s;

/// For a change that the index cannot be told of. False if an earlier one still covers it.
bool post_unknown_change(LocalCache::Shared& shared, Instant now) {
  if (shared.last_unknown_change.load() >= now + settling_time) return false;
  const Instant until = now + settling_time + 1s;
  shared.unknown_change = until;
  shared.last_unknown_change = until;
  return true;
}

bool makes_or_removes_name(const Request& request) {
  switch (request.op) {
    case Op::open: return (request.flags & O_CREAT) != 0;
    case Op::unlink:
    case Op::rename:
    case Op::mkdir:
    case Op::rmdir:
    case Op::link:
    case Op::symlink:
    case Op::mknod: return true;
    default: return false;
  }
}

void announce(Index index, const Request& request, const LocalCache::Scratch& about, Instant now) {
  const Changes changes{index};
  const Instant until = now + settling_time;
  const Op op = request.op;
  if (op == Op::lock) {
    // A database's lock guards its journal too, which another machine may have left behind.
    changes.note_companions(request.path, until);
    if ((request.flags & call_flag::sets) != 0) changes.note_inode(about.inode, until);
    return;
  }
  changes.note_name(request.path, until);
  if (about.inode != 0) changes.note_inode(about.inode, until);
  if (makes_or_removes_name(request)) changes.note_contents(parent_of(request.path), until);
  if (!about.may_be_directory || (op != Op::rename && op != Op::chmod && op != Op::chown && op != Op::xattr)) return;
  changes.note_tree(request.path, until);
  if (op == Op::rename) changes.note_tree(request.target, until);
}

class CacheCall {
 public:
  CacheCall(const LocalCache& module, const Request& request, Context& context)
      : module_{module},
        request_{request},
        context_{context},
        call_{*context.copy_state()},
        shared_{context.shared<LocalCache::Shared>()},
        folder_path_{context.text(module.folder)},
        now_{context.now()},
        index_{Index::known(folder_path_)} {}

  Verdict run() {
    const bool is_change = outdates_copies(request_);
    const bool has_news = (shared_.problem != 0 && !shared_.has_warned) || shared_.young_files == Usage::Remark::due;
    if (call_.may_block && (has_news || !index_.is_trusted(now_))) {
      if (call_.blocking == nullptr) return block();
      open_index();
    }
    if (index_ && shared_.unknown_change.load() != Instant{}) LocalCache::note_unknown_change(shared_, index_);
    Verdict verdict = forward();
    if (!index_ && is_change) {
      have_runtime_note_change();
    } else if (is_change) {
      verdict = note_change();
    } else if (index_ && call_.may_block && request_.path.size() <= longest_path &&
               !is_within(request_.path, parent_of(folder_path_))) {
      verdict = serve();
    }
    if (call_.blocking != nullptr) warn();
    return verdict;
  }

 private:
  [[nodiscard]] bool has(uint32_t flags) const { return (request_.flags & flags) == flags; }
  [[nodiscard]] mode_t mode() const { return found_.record.attributes.mode; }

  void open_index() {
    int error = 0;
    index_ = Index::open(*call_.blocking, folder_path_, now_, error);
    Instant since = shared_.broken_since;
    if (index_ && since != Instant{}) shared_.broken_since = Instant{};
    if (index_) return;
    shared_.note_problem(error);
    const bool is_due = since != Instant{} && now_ - since >= pause_before_repair;
    if ((error != ENOENT && error != EUCLEAN) || (since != Instant{} && !is_due)) return;
    if (!shared_.broken_since.compare_exchange_strong(since, now_) || !is_due) return;
    shared_.needs_repair = true;
    wake_runtime();
  }

  void wake_runtime() {
    ++shared_.wakes;
    call_.blocking->call(SYS_futex, &shared_.wakes, FUTEX_WAKE, INT_MAX);
  }

  /// Other runs may still be able to use the cache, and the runtime has had the index open from the start.
  [[gnu::noinline]] void have_runtime_note_change() {
    if (!post_unknown_change(shared_, now_) || call_.blocking == nullptr) return;
    wake_runtime();
    for (int look = 0; look < 200 && shared_.unknown_change.load() != Instant{}; ++look)
      pause_for(*call_.blocking, 100us);
  }

  [[gnu::noinline]] void warn() {
    if (auto due = Usage::Remark::due; shared_.young_files.compare_exchange_strong(due, Usage::Remark::made)) {
      call_.blocking->say(
          "warning: files that changed within the cache's ttl are not copied; for data that no longer "
          "changes, use a shorter --cache-ttl, or forever");
    }
    if (shared_.problem == 0 || shared_.has_warned.exchange(true)) return;
    call_.blocking->say(Text{"warning: the cache ", parent_of(folder_path_), " ", problem_text(shared_.problem),
                             ", so the source is used where it must be"}
                            .view());
  }

  bool find_fresh() {
    found_ = index_.find(index_.key_of(request_.path));
    return is_fresh(index_, found_, request_.path, module_.ttl, now_);
  }

  /// `action` takes a Fetcher.
  template <class Action>
  [[gnu::noinline]] auto with_fetcher(Action action) {
    Folder folder{*call_.blocking, context_.host(), folder_path_, index_};
    Fetcher fetcher{*call_.blocking, folder, shared_, module_.ttl, request_};
    return action(fetcher);
  }

  Verdict note_change() {
    auto& about = context_.scratch<LocalCache::Scratch>();
    about = {call_.inode, request_.op != Op::write};
    const bool is_new = request_.op == Op::mkdir || request_.op == Op::mknod || request_.op == Op::symlink ||
                        (request_.op == Op::open && has(O_CREAT | O_EXCL));
    const bool is_mapping = request_.op == Op::open && has(call_flag::is_implied | call_flag::on_descriptor);
    if (is_mapping && call_.may_block && call_.blocking == nullptr) return block();
    // The file may have other names, and a directory has a tree beneath it.
    if (request_.op != Op::write && request_.op != Op::lock && !is_new) {
      if (request_.op == Op::rename && call_.may_block) {
        if (call_.blocking == nullptr) return block();
        note_rename(*call_.blocking, folder_path_, request_);
      }
      struct stat status {};
      if (find_fresh()) {
        status = status_from(found_.record.attributes);
      } else if (call_.may_block && call_.blocking == nullptr) {
        return block();
      } else if (!call_.may_block || request_.path.size() > longest_path || !look_at_source(status)) {
        status.st_mode = S_IFDIR;
      }
      about = {about.inode != 0 ? about.inode : status.st_ino, S_ISDIR(status.st_mode)};
    }
    announce(index_, request_, about, now_);
    if (is_mapping || (request_.op == Op::lock && has(call_flag::sets))) {
      // No write through a mapping is seen. And a fetch in this process would end in a close, which drops its locks.
      Changes{index_}.add_writer(about.inode, request_.caller->pid, Changes::while_alive);
      // A child may inherit the mapping and outlive this process.
      const long group =
          is_mapping && call_.blocking != nullptr ? call_.blocking->call(SYS_getpgid, request_.caller->pid) : 0;
      if (group > 1) Changes{index_}.add_writer(about.inode, static_cast<uint32_t>(group), Changes::while_group_maps);
    } else if (request_.op == Op::write) {
      Changes{index_}.add_writer(about.inode, request_.caller->pid, call_.descriptor);
    }
    return forward();
  }

  [[gnu::noinline]] bool look_at_source(struct stat& status) {
    const long result =
        call_.blocking->call(SYS_newfstatat, AT_FDCWD, Text{request_.path}.c_str(), &status, AT_SYMLINK_NOFOLLOW);
    return result == 0 || result == -ENOENT;
  }

  Verdict serve() {
    changes_seen_ = index_.header().change_count;
    if (call_.tag != 0) {
      const Verdict verdict = serve_copy();
      call_.is_changed_here = !call_.is_current && Changes{index_}.has_ever_changed(request_.path);
      return verdict;
    }
    if (request_.op == Op::read) return note_read();
    if (request_.op == Op::stat && has(call_flag::on_descriptor)) return describe_open_source();
    const bool is_lookup =
        request_.op == Op::open || request_.op == Op::stat || request_.op == Op::access || request_.op == Op::readlink;
    if (!is_lookup || !call_.takes_answer) return forward();
    if (!find_fresh() || needs_new_identity()) {
      if (call_.is_unresolved) return forward();
      if (!is_settled()) return miss();
      if (call_.blocking == nullptr) return block();
      if (!renew()) return miss();
    }
    const Attributes& attributes = found_.record.attributes;
    if (attributes.error != 0) return hit(done(-attributes.error));
    if (call_.needs_directory && !S_ISDIR(mode()) && !S_ISLNK(mode())) return hit(done(-ENOTDIR));
    if (request_.op == Op::readlink) return S_ISLNK(mode()) ? serve_link() : hit(done(-EINVAL));
    // A link that the door has not followed has appeared since it looked.
    const bool is_surprise = S_ISLNK(mode()) && (request_.op != Op::stat || !has(AT_SYMLINK_NOFOLLOW));
    if (found_.record.is_live || is_surprise) return miss();
    if (request_.op == Op::stat)
      return has(AT_STATX_FORCE_SYNC) ? miss() : hit(context_.answer(status_from(attributes)));
    return request_.op == Op::open ? serve_open() : serve_access();
  }

  /// rm -r and find give up if a directory's numbers have changed by the time that they return to it. So each run asks
  /// for those anew.
  [[nodiscard]] bool needs_new_identity() const {
    return request_.op == Op::stat && S_ISDIR(mode()) && found_.record.may_be_renumbered &&
           found_.record.checked_at < std::max(shared_.activated_at.load(), now_ - directory_identity_ttl);
  }

  /// Programs such as cp take a file for replaced if fstat gives other numbers than stat did.
  [[gnu::noinline]] Verdict describe_open_source() {
    if (call_.descriptor < 0 || !is_counted() || !find_fresh() || !S_ISREG(mode()) || found_.record.is_live ||
        !found_.record.may_be_renumbered) {
      return forward();
    }
    if (call_.blocking == nullptr) return block();
    const bool is_renumbered =
        with_fetcher([&](Fetcher& fetcher) { return fetcher.is_renumbered(found_, call_.descriptor); });
    return is_renumbered ? context_.answer(status_from(found_.record.attributes)) : forward();
  }

  /// Otherwise what the source says now could not be kept, and need not be asked for.
  [[nodiscard]] bool is_settled() const {
    Attributes missing{};
    missing.error = ENOENT;
    return Changes{index_}.is_unchanged(request_.path, found_ ? found_.record.attributes : missing, now_);
  }

  bool renew() {
    found_ = with_fetcher([](Fetcher& fetcher) { return fetcher.look_up(); });
    // What has just been learnt serves this call, however short the ttl.
    return is_fresh(index_, found_, request_.path, forever, found_.record.checked_at);
  }

  /// The steps along a path, and the loader's probes, are no calls of their own.
  [[nodiscard]] bool is_counted() const { return !has(call_flag::is_implied) || request_.op == Op::open; }

  Verdict hit(Verdict verdict, Bytes saved = 0_B) {
    call_.is_current = true;
    if (!is_counted()) return verdict;
    std::atomic<bool>& was_missed = found_.entry->is_uncounted_miss;
    const bool has_asked = (was_missed.load(std::memory_order_relaxed) && was_missed.exchange(false)) || has_fetched_;
    (has_asked ? shared_.misses : shared_.hits).fetch_add(1, std::memory_order_relaxed);
    if (saved > 0_B && !has_fetched_) shared_.saved_bytes.fetch_add(saved.count, std::memory_order_relaxed);
    return verdict;
  }

  Verdict miss() {
    if (is_counted()) shared_.misses.fetch_add(1, std::memory_order_relaxed);
    return forward();
  }

  bool fetch() {
    const auto outcome = with_fetcher([&](Fetcher& fetcher) { return fetcher.fetch(found_); });
    has_fetched_ = outcome == Fetcher::Outcome::copied;
    return has_fetched_ || outcome == Fetcher::Outcome::present;
  }

  void lease() {
    const Record& record = found_.record;
    if (call_.lease == nullptr || !S_ISREG(mode()) || now_ - record.checked_at > module_.ttl - CopyLease::longest)
      return;
    *call_.lease = {record.tag, &index_.header().change_count, changes_seen_, status_from(record.attributes)};
  }

  /// For a call on a descriptor that is open on a copy.
  Verdict serve_copy() {
    if (call_.is_source_lost) {
      if (find_fresh() && found_.record.tag == call_.tag) found_.entry->is_spoiled = true;
      return forward();
    }
    if (!find_fresh()) {
      if (!found_ || found_.record.tag != call_.tag || !is_settled()) return forward();
      if (call_.blocking == nullptr) return block();
      if (!renew()) return forward();
    }
    call_.is_current = found_.record.tag == call_.tag;
    if (!call_.is_current) return forward();
    lease();
    const bool is_asked = request_.op == Op::stat && call_.takes_answer;
    return is_asked ? context_.answer(status_from(found_.record.attributes)) : grant();
  }

  Verdict serve_access() {
    const auto rights = static_cast<int>(request_.argument);
    const auto is_known = [&] { return (rights & ~found_.record.access_known) == 0; };
    if ((rights & ~(R_OK | X_OK)) != 0) return forward();
    if (!is_known()) {
      if (call_.blocking == nullptr) return block();
      with_fetcher([&](Fetcher& fetcher) { fetcher.check_access(found_, rights); });
      has_fetched_ = true;
      if (!is_known()) return miss();
    }
    return hit((rights & ~found_.record.access_allowed) == 0 ? context_.answer() : done(-EACCES));
  }

  [[gnu::noinline]] Verdict serve_link() {
    if (call_.is_unresolved) return forward();
    if (call_.blocking == nullptr) return block();
    index_.note_use(*found_.entry);
    Text text;
    const long size = fetch() ? with_fetcher([&](Fetcher& fetcher) {
      return fetcher.read_link(found_, {text.data(), longest_path});
    })
                              : -1;
    return size > 0 ? hit(context_.answer({text.data(), static_cast<size_t>(size)})) : miss();
  }

  Verdict serve_open() {
    // Each of these asks something of the source's own file system.
    constexpr uint32_t special = O_PATH | O_DIRECT | O_NOATIME;
    const Record& record = found_.record;
    if (!call_.takes_copy || (request_.flags & special) != 0 || S_ISDIR(mode()) != has(O_DIRECTORY)) {
      return has(call_flag::is_implied) ? forward() : miss();
    }
    const bool is_large = S_ISREG(mode()) && Bytes{record.attributes.size} > largest_small_file;
    const bool is_ready = record.tag != 0 && !record.is_unverified;
    const bool waits_for_use = is_large && record.tag == 0;
    if (!is_ready && (!waits_for_use || call_.maps) && call_.blocking == nullptr) return block();
    index_.note_use(*found_.entry);
    if (waits_for_use) {
      found_.entry->read_bytes = 0;
      if (call_.maps) prefetch();
      return miss();
    }
    if (!is_ready && !fetch()) return miss();
    if (S_ISDIR(mode()))
      return hit(context_.copy({folder_path_, "/", KeyPath{names_folder, record.key}.c_str()}, record.tag));
    lease();
    return hit(context_.copy({folder_path_, copies_folder, request_.path}, record.tag), Bytes{record.attributes.size});
  }

  /// For a read or a mapping of the source.
  Verdict note_read() {
    found_ = index_.find(index_.key_of(request_.path));
    const Record& record = found_.record;
    if (!found_ || record.held > 0_B || record.is_live || record.is_unfit ||
        Bytes{record.attributes.size} <= largest_small_file) {
      return forward();
    }
    std::atomic<uint32_t>& read = found_.entry->read_bytes;
    const Bytes size = call_.maps ? prefetch_after : std::min(request_.size, prefetch_after);
    // Once for each open.
    if (read >= prefetch_after.count) return forward();
    const bool is_due = Bytes{read} + size >= prefetch_after;
    if (is_due && call_.blocking == nullptr) return block();
    read += static_cast<uint32_t>(size.count);
    if (is_due) prefetch();
    return forward();
  }

  void prefetch() {
    using State = Prefetch::State;
    const uint64_t hash = mix(0, request_.path);
    const auto is_same = [&](const Prefetch& each) { return each.state != State::free && each.path_hash == hash; };
    if (std::ranges::any_of(shared_.prefetches, is_same)) return;
    for (Prefetch& each : shared_.prefetches) {
      if (State free = State::free; !each.state.compare_exchange_strong(free, State::being_written)) continue;
      const auto put = [](std::string_view text, auto& room) {
        *std::copy_n(text.data(), std::min(text.size(), room.size() - 1), room.data()) = '\0';
      };
      put(request_.path, each.path);
      put(request_.caller->job, each.job);
      each.channel = request_.channel;
      each.options_channel = request_.options_channel;
      each.process = request_.caller->pid;
      each.path_hash = hash;
      each.state = State::ready;
      return wake_runtime();
    }
  }

  const LocalCache& module_;
  const Request& request_;
  Context& context_;
  CopyState& call_;
  LocalCache::Shared& shared_;
  std::string_view folder_path_;
  Instant now_;
  Index index_;
  Found found_;
  uint64_t changes_seen_ = 0;
  bool has_fetched_ = false;
};

bool is_served(const LocalCache& module, const Request& request, const Context& context) {
  return context.copy_state() != nullptr && request.caller->user == module.owner && request.path.starts_with('/');
}

}  // namespace

void LocalCache::note_unknown_change(Shared& shared, Index index) {
  Instant until = shared.unknown_change;
  if (index) Changes{index}.note_everything(until);
  shared.unknown_change.compare_exchange_strong(until, Instant{});
}

Verdict LocalCache::submit(const Request& request, Context& context) const {
  context.scratch<Scratch>() = {0, true};
  return is_served(*this, request, context) ? CacheCall{*this, request, context}.run() : forward();
}

void LocalCache::complete(const Request& request, Context& context) const {
  if (!is_served(*this, request, context)) return;
  const CopyState& call = *context.copy_state();
  if (!call.has_failed && !outdates_copies(request)) return;
  const Index index = Index::known(context.text(folder));
  if (!index && !call.has_failed) post_unknown_change(context.shared<Shared>(), context.now());
  if (!index) return;
  if (call.has_failed) return reject_copy(index, context.shared<Shared>(), index.key_of(request.path), call.tag);
  // Again, since the call may have taken longer than the settling time.
  const Scratch& about = context.scratch<Scratch>();
  announce(index, request, about, context.now());
  if (request.op == Op::open && request.result > 0 && about.inode != 0) {
    Changes{index}.add_writer(about.inode, request.caller->pid, static_cast<int>(request.result));
  }
}

}  // namespace weir::labmods

WEIR_MODULE(weir::labmods::LocalCache)
