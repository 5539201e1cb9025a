package channel

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"atoll.dev/atoll/api/autopilot/v1beta2"
	"atoll.dev/atoll/internal/host/hosttest"
)

func TestBothOfK0ssProtocols(t *testing.T) {
	var asked string
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		asked = fmt.Sprint(r.URL, " ", r.Header.Get("K0S_Version"), " ", r.Header.Get("K0S_ClusterID"), " ", r.Header.Get("Authorization"))
		fmt.Fprint(w, map[string]string{
			"/at/stable/v1.37/index.yaml": "{eolDate: 2030-01-01, version: v1.37.3+atoll.0, downloadURLs: [{os: linux, arch: amd64, k0s: files/a, k0sSha256: ab, airgapBundle: 'http://b/i'}]}",
			"/at/stable":                  "{version: v1.37.3+atoll.0, downloadURLs: {k0s: {linux-amd64: /a}}}",
			"/at/k0s":                     "version: v1.37.3+k0s.0",
			"/at/page":                    "<html>",
		}[r.URL.Path])
	}))
	defer server.Close()
	ask := func(channel, strategy string) (offer, error) {
		q := question{Cluster: Cluster{ID: "id"}, version: "v1.37.2+atoll.0", token: "key"}
		return q.ask(t.Context(), v1beta2.UpdateSpec{UpdateServer: server.URL + "/at/", Channel: channel}, strategy)
	}
	o, err := ask("stable/v1.37", v1beta2.Periodic)
	hosttest.Must(t, err)
	hosttest.WantText(t, fmt.Sprint(asked, o), "index.yaml v1.37.2+atoll.0 id Bearer key", "{"+server.URL+"/at/stable/v1.37/files/a ab}", "{http://b/i }")
	if commands, _ := o.commands(v1beta2.Template{}); len(commands) != 2 || commands[0].AirgapUpdate == nil || commands[1].Targets().Controllers.Discovery.Selector == nil {
		t.Errorf("without a template the commands are %+v", commands)
	}

	o, err = ask("", v1beta2.Cron)
	hosttest.Must(t, err)
	hosttest.WantText(t, fmt.Sprint(asked, o), "/at/stable?clusterID=id&currentVersion=v1.37.2%2Batoll.0&lastUpdateStatus=", "{"+server.URL+"/a }")
	own := &v1beta2.UpdateOptions{SkipDrain: true, Targets: v1beta2.Targets{Workers: v1beta2.Target{Discovery: v1beta2.Discovery{Static: &v1beta2.Static{Nodes: []string{"w1"}}}}}}
	commands, notices := o.commands(v1beta2.Template{Commands: []v1beta2.TemplateCommand{{K0sUpdate: own, AirgapUpdate: &v1beta2.AirgapOptions{}}}})
	if len(commands) != 1 || commands[0].K0sUpdate.UpdateOptions != *own || len(notices) != 1 {
		t.Errorf("with a template the commands are %+v, and the notices %q", commands, notices)
	}

	for channel, want := range map[string]string{"k0s": "never installed", "page": "not that of an update server", "empty": "no version of atoll"} {
		_, err := ask(channel, v1beta2.Cron)
		hosttest.WantError(t, err, want)
	}
}

var tuesday = time.Date(2026, time.January, 6, 0, 0, 0, 0, time.UTC)

func afternoon(t *testing.T) v1beta2.Schedule {
	schedule, err := v1beta2.Strategy{Periodic: v1beta2.Window{StartTime: "13:00", Length: "5m"}}.Schedule()
	hosttest.Must(t, err)
	return schedule
}

func TestWhenAPlanIsWritten(t *testing.T) {
	executable, images := []v1beta2.Command{{K0sUpdate: &v1beta2.K0sUpdate{}}}, []v1beta2.Command{{AirgapUpdate: &v1beta2.AirgapUpdate{}}}
	plan := func(state v1beta2.State, commands []v1beta2.Command) *v1beta2.Plan {
		return &v1beta2.Plan{Spec: v1beta2.PlanSpec{Commands: commands}, Status: v1beta2.PlanStatus{State: state}}
	}
	for i, c := range []struct {
		behind   bool
		commands []v1beta2.Command
		last     *v1beta2.Plan
		hour     int
		want     string
	}{
		{true, executable, nil, 13, "Planned"},
		{true, executable, plan(v1beta2.Completed, executable), 13, "Planned"},
		{true, executable, nil, 14, "Available the window opens on Wed 2026-01-07 13:00"},
		{false, executable, nil, 13, "UpToDate"},
		{true, images, plan(v1beta2.Completed, images), 13, "UpToDate"},
		{true, executable, plan(v1beta2.ApplyFailed, executable), 13, "Blocked the last plan has ended as ApplyFailed"},
		{true, executable, plan(v1beta2.SchedulableWait, images), 13, "Available another plan"},
	} {
		if state, why := judge(c.behind, c.commands, c.last, afternoon(t), tuesday.Add(time.Duration(c.hour)*time.Hour)); !strings.HasPrefix(string(state)+" "+why, c.want) {
			t.Errorf("case %d: got %s %s, want %s", i, state, why, c.want)
		}
	}
}

func TestAWindowShorterThanThePeriodIsNotMissed(t *testing.T) {
	status, checks, open := v1beta2.UpdateStatus{LastChecked: &metav1.Time{Time: tuesday.Add(-13 * time.Minute)}}, 0, 0
	for now := tuesday; now.Day() == tuesday.Day(); now = now.Add(time.Minute) {
		if due(afternoon(t), time.Hour, status, now) {
			if status.LastChecked, checks = (&metav1.Time{Time: now}), checks+1; afternoon(t).Open(now) {
				open++
			}
		}
	}
	if checks != 24 || open != 1 {
		t.Fatalf("%d checks, of which %d in the window", checks, open)
	}
}
