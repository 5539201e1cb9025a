package autopilot

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"atoll.dev/atoll/api/autopilot/v1beta2"
	"atoll.dev/atoll/internal/autopilot/order"
)

const editedNotice = "spec was edited after the plan had started, which has no effect; " + applyAgain

// chore is work of the leader's that outlasts a round. A new leader does it again.
type chore struct {
	// node is the one to drain, or empty for the backup.
	node    string
	command int
}

type outcome struct {
	result string
	err    error
}

// round moves a plan's status on by what the hosts report. It changes nothing else.
type round struct {
	plan *v1beta2.Plan
	site Site
	// leader is the controller that runs this.
	leader   string
	finished map[chore]outcome
	// serves fails unless a controller's API server is ready.
	serves func(Member) error

	entries []entry
	// chores are those that the new status calls for.
	chores []chore
}

func (r *round) advance() {
	status := &r.plan.Status
	if status.Started == nil {
		return
	}
	if r.plan.Generation != status.Started.Generation && !slices.Contains(status.Notices, editedNotice) {
		status.Notices = append(status.Notices, editedNotice)
	}
	r.entries = r.site.entries(status)
	for _, e := range r.where(entry.unfinished) {
		r.follow(e)
	}
	if status.State.Running() {
		r.schedule()
	}
	for _, e := range r.where(entry.unfinished) {
		// A host that has begun to update finishes that, also in a plan that has stopped.
		if !status.State.Running() && e.Step != v1beta2.Updating && e.Step != v1beta2.Uncordoning {
			e.set(v1beta2.SignalPending, "", "")
		} else if e.Step == v1beta2.Draining {
			r.chores = append(r.chores, e.drain())
		}
	}
	status.Progress = fmt.Sprintf("%d/%d", len(r.where(func(e entry) bool { return e.State == v1beta2.SignalCompleted })), len(r.entries))
}

func (r *round) where(keep func(entry) bool) []entry {
	return slices.DeleteFunc(slices.Clone(r.entries), func(e entry) bool { return !keep(e) })
}

func (e entry) drain() chore {
	if e.member.Node == nil {
		return chore{e.Name, e.index}
	}
	return chore{e.member.Node.Name, e.index}
}

func (r *round) fail(e entry, cause string) {
	e.set(v1beta2.SignalApplyFailed, "", cause)
	stop(&r.plan.Status, e.index, v1beta2.ApplyFailed, fmt.Errorf("%s: %s", e.Name, cause))
}

// follow takes a host to its next step, if that needs no permission.
func (r *round) follow(e entry) {
	status := &r.plan.Status
	if e.member == nil {
		e.set(v1beta2.SignalMissingNode, "", "it has left the cluster")
		stop(status, e.index, v1beta2.IncompleteTargets, fmt.Errorf("%s has left the cluster", e.Name))
		return
	}
	report := e.member.Report.Progress
	if report.Plan != r.plan.UID {
		report = order.Progress{}
	}
	switch own := report.Command == e.index; {
	case own && report.Phase == order.Failed:
		r.fail(e, report.Message)
	case e.State == v1beta2.SignalPending && e.Step != v1beta2.Verified && report.Phase == order.Fetched:
		e.set(e.State, v1beta2.Verified, "")
	case e.State == v1beta2.SignalPending && e.Step != v1beta2.Verified:
		e.set(e.State, v1beta2.Downloading, report.Message)
	case e.Step == v1beta2.Draining:
		r.followDrain(e)
	case e.Step == v1beta2.Updating && own && report.Phase == order.Done && e.member.Closed:
		e.set(e.State, v1beta2.Uncordoning, "")
	case e.Step == v1beta2.Updating && own && report.Phase == order.Done, e.Step == v1beta2.Uncordoning && e.member.reopened():
		e.set(v1beta2.SignalCompleted, "", "")
	case e.Step == v1beta2.Updating && own:
		e.Detail = report.Message
	}
}

// reopened waits for the taint of the cordon to go, as the next node's pods need somewhere to move to.
func (m Member) reopened() bool { return !m.Closed && (m.Node == nil || !m.Node.Reopening()) }

func (r *round) followDrain(e entry) {
	drain, finished := r.finished[e.drain()]
	switch {
	case !finished || !r.plan.Status.State.Running():
	case drain.err != nil:
		r.fail(e, drain.err.Error())
	case e.asController && r.controllersReady() != nil:
		e.Detail = "drained, but not all controllers are ready"
	default:
		e.set(e.State, v1beta2.Updating, "")
	}
}

// schedule lets the next hosts begin, or says what it waits for.
func (r *round) schedule() {
	status := &r.plan.Status
	todo := r.where(entry.unfinished)
	current := len(status.Commands)
	if len(todo) > 0 {
		current = todo[0].index
	}
	for i := range current {
		status.Commands[i].State, status.Commands[i].Description = v1beta2.Completed, ""
	}
	if len(todo) == 0 {
		status.State, status.Description = v1beta2.Completed, ""
		return
	}
	state := v1beta2.SchedulableWait
	obstacle := cmp.Or(r.awaitFiles(), r.awaitBackup(todo))
	if obstacle == nil {
		var began bool
		if began, obstacle = r.begin(r.where(func(e entry) bool { return e.unfinished() && e.index == current })); began {
			state = v1beta2.Schedulable
		}
	}
	var doings []string
	for _, e := range r.where(func(e entry) bool { return e.State == v1beta2.SignalSent }) {
		doings = append(doings, strings.ToLower(string(e.Step))+" "+e.Name)
	}
	if obstacle != nil {
		doings = append(doings, obstacle.Error())
	}
	status.State, status.Description = state, strings.Join(doings, ", ")
	status.Commands[current].State, status.Commands[current].Description = status.State, status.Description
}

// awaitFiles holds all commands back until each host has verified the files of all of them.
func (r *round) awaitFiles() error {
	var names []string
	for _, e := range r.where(func(e entry) bool { return e.Step == v1beta2.Downloading }) {
		if !slices.Contains(names, e.Name) {
			names = append(names, e.Name)
		}
	}
	const shown = 5
	if len(names) > shown {
		names = append(names[:shown], fmt.Sprintf("%d more", len(names)-shown))
	}
	if len(names) > 0 {
		return errors.New("waiting for the downloads of " + strings.Join(names, ", "))
	}
	return nil
}

func (r *round) awaitBackup(todo []entry) error {
	status := &r.plan.Status
	if status.Backup != "" || r.awaitFiles() != nil || !slices.ContainsFunc(todo, func(e entry) bool { return e.command.K0sUpdate != nil }) {
		return nil
	}
	backup, finished := r.finished[chore{}]
	if finished && backup.err == nil {
		status.Backup = r.leader + ":" + backup.result
		return nil
	}
	if r.chores = append(r.chores, chore{}); finished {
		return fmt.Errorf("waiting for a backup, which has failed on %s and is tried again: %w", r.leader, backup.err)
	}
	return errors.New("taking a backup")
}

// begin takes the unfinished hosts of one command: first all controllers, one at a time.
func (r *round) begin(todo []entry) (began bool, obstacle error) {
	room := max(1, todo[0].command.Targets().Workers.Limits.Concurrent)
	if todo[0].asController {
		room, todo = 1, slices.DeleteFunc(todo, func(e entry) bool { return !e.asController })
		// Each restart of the leader holds the plan up.
		if i := slices.IndexFunc(todo, func(e entry) bool { return e.Name == r.leader }); i >= 0 {
			todo = slices.Concat(todo[:i], todo[i+1:], todo[i:i+1])
		}
	}
	waiting := slices.DeleteFunc(slices.Clone(todo), func(e entry) bool { return e.State != v1beta2.SignalPending })
	room -= len(todo) - len(waiting)
	for _, e := range waiting[:max(0, min(room, len(waiting)))] {
		if e.asController {
			if err := r.controllersReady(); err != nil {
				return false, err
			}
		}
		step := v1beta2.Updating
		if update := e.command.K0sUpdate; update != nil && !update.SkipDrain {
			busy := len(r.where(func(e entry) bool { return e.State == v1beta2.SignalSent })) > 0
			if r.site.hasRoomBeside(e.member.Node, r.keepsClosed) {
				step = v1beta2.Draining
			} else if busy && r.site.hasRoomBeside(e.member.Node, nil) {
				// Its pods will have somewhere to go once the others are back.
				break
			}
		}
		e.set(v1beta2.SignalSent, step, "")
		began = true
	}
	return began, nil
}

// controllersReady also counts those that the plan does not name.
func (r *round) controllersReady() error {
	for _, c := range r.site.Controllers {
		if c.Report.Trying != "" || c.Report.Phase == order.Working {
			return fmt.Errorf("waiting for the controller %s to end its last update", c.Name)
		} else if r.serves(c) != nil {
			return fmt.Errorf("waiting for the controller %s to be ready", c.Name)
		}
	}
	return nil
}

// orders derives from the status what each host is to do.
func (r *round) orders() map[order.Host]order.Order {
	orders := map[order.Host]order.Order{}
	for _, e := range r.where(entry.unfinished) {
		if e.Step == v1beta2.Uncordoning || e.Step != v1beta2.Updating && !r.plan.Status.State.Running() {
			continue
		}
		o := orders[e.member.Host]
		o.Plan, o.Tasks, o.Go = r.plan.UID, append(o.Tasks, e.task()), o.Go || e.Step == v1beta2.Updating
		orders[e.member.Host] = o
	}
	return orders
}

// keepsClosed reports whether a Node is in the middle of its update.
func (r *round) keepsClosed(node string) bool {
	return slices.ContainsFunc(r.entries, func(e entry) bool {
		return (e.Step == v1beta2.Draining || e.Step == v1beta2.Updating) && e.drain().node == node
	})
}

// active reports whether the plan needs more rounds.
func (r *round) active() bool {
	return r.plan.Status.State.Running() || slices.ContainsFunc(r.entries, func(e entry) bool { return e.State == v1beta2.SignalSent })
}
