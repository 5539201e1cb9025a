package localvolume

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/kubewatch"
	"atoll.dev/atoll/internal/localvolume/volumedir"
	"atoll.dev/atoll/internal/nodefeed"
	"atoll.dev/atoll/internal/supervise"
)

const (
	checkInterval = 15 * time.Second
	// A large volume is deleted in turns of this length, so that new ones need not wait for it.
	deletionTurn = 5 * time.Second
	apiTimeout   = 10 * time.Second
)

// Keeper carries out the orders for one node.
type Keeper struct {
	Node  string
	Roots volumedir.Roots
	// Client fails at once while no controller answers, and Watcher waits for one.
	Client, Watcher kubernetes.Interface
	Nodes           *kubewatch.Cache[*corev1.Node]

	log *slog.Logger
	// said holds the last answers, and in them the tokens.
	said answers
}

// Start runs until the group stops.
func (k *Keeper) Start(g *supervise.Group) {
	k.log = g.Log.With("component", Component)
	feed, changed := nodefeed.Watch[Orders](g, k.Watcher, nodefeed.Volumes, k.Node), supervise.NewTrigger()
	feed.Notify(g, changed)
	k.Nodes.Notify(g, changed)
	g.Loop(supervise.Loop{Name: Component, Every: checkInterval, Trigger: changed, Run: func(ctx context.Context) error {
		orders, arrived, err := feed.Read()
		self, registered := k.Nodes.Get(k.Node)
		if !arrived || !registered {
			return err
		}
		if unfinished := k.obey(ctx, orders); unfinished {
			changed.Pull()
		}
		// A warning, as the node and its other volumes work.
		return health.Warning(errors.Join(k.said.failures(), k.answer(ctx, self)))
	}})
}

// obey reports whether a deletion needs another turn.
func (k *Keeper) obey(ctx context.Context, orders Orders) (unfinished bool) {
	ctx, cancel := context.WithTimeout(ctx, deletionTurn)
	defer cancel()
	next := answers{}
	for name, order := range orders {
		var a answer
		var err error
		switch order.Action {
		case create:
			a, err = k.create(name, order, orders)
		case keep:
			err = check(name, order)
		case remove:
			a, err = k.delete(ctx, name, order)
		}
		if errors.Is(err, context.DeadlineExceeded) {
			unfinished = true
		} else if err != nil {
			a.State, a.Message = failed, fmt.Sprintf("the volume of the claim %s %v", order.Claim, err)
		}
		if a.State != "" {
			next[name] = a
		}
	}
	k.said = next
	return unfinished
}

func (k *Keeper) create(name string, order Order, all Orders) (answer, error) {
	root := filepath.Clean(cmp.Or(order.Root, k.Roots.Default()))
	v, err := volumedir.In(root, name)
	if err == nil && order.Root != "" {
		err = checkMounted(root, all)
	}
	if err == nil {
		err = k.Roots.Prepare(root)
	}
	if err == nil {
		err = v.Make(order.Claim)
	}
	if err != nil {
		return answer{}, fmt.Errorf("cannot be made: %w", err)
	}
	return answer{State: created, Path: v.Data()}, nil
}

// checkMounted keeps new volumes from under a mount point whose disk is late, where that disk would hide them.
func checkMounted(root string, all Orders) error {
	if _, err := os.Stat(root); !errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for name, order := range all {
		if v, err := volumedir.At(order.Path, name); err == nil && order.Action == keep && v.Root() == root {
			return fmt.Errorf("%s is gone, with the volumes that it held; mount its disk, or make the directory if they are lost", root)
		}
	}
	return nil
}

func check(name string, order Order) error {
	v, err := volumedir.At(order.Path, name)
	if err == nil {
		err = v.Check()
	}
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("is missing from %s; mount its disk or put the data back there, or delete the claim to start afresh", order.Path)
	} else if err != nil {
		return fmt.Errorf("cannot be used: %w", err)
	}
	return nil
}

func (k *Keeper) delete(ctx context.Context, name string, order Order) (answer, error) {
	before := k.said[name]
	if before.State == deleted {
		return before, nil
	}
	a := answer{State: asking, Token: cmp.Or(before.Token, rand.Text())}
	if order.Token != a.Token {
		return a, nil
	}
	v, err := volumedir.At(order.Path, name)
	if err == nil {
		err = v.Delete(ctx)
	}
	if err != nil {
		return a, fmt.Errorf("cannot be deleted: %w", err)
	}
	k.log.Info("deleted a volume whose claim is gone", "directory", v, "claim", order.Claim)
	a.State = deleted
	return a, nil
}

func (all answers) failures() (err error) {
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if all[name].State == failed {
			err = errors.Join(err, errors.New(all[name].Message))
		}
	}
	return err
}

func (k *Keeper) answer(ctx context.Context, self *corev1.Node) error {
	if maps.Equal(answersOf(self), k.said) {
		return nil
	}
	var value *string
	if len(k.said) > 0 {
		data, _ := json.Marshal(k.said)
		value = new(string(data))
	}
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	patch := metadataPatch{Annotations: map[string]*string{answersAnnotation: value}}
	_, err := k.Client.CoreV1().Nodes().Patch(ctx, k.Node, types.MergePatchType, patch.encode(), metav1.PatchOptions{})
	return err
}
