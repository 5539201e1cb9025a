package swap

import (
	"encoding/json"
	"fmt"
	"os"
	"time"

	"atoll.dev/atoll/internal/host/durable"
)

// Proposal says what is tried, and how it is judged.
type Proposal struct {
	// ID tells it from other proposals, also of the same file.
	ID   string `json:"id"`
	From string `json:"from"`
	To   string `json:"to"`
	// Seconds is how long the candidate has to get healthy while the API is in reach.
	Seconds int `json:"seconds"`
	// Troubled names the components that had a problem beforehand.
	Troubled []string `json:"troubled,omitempty"`
}

// Limit is Seconds.
func (p Proposal) Limit() time.Duration { return time.Duration(p.Seconds) * time.Second }

// Verdict is how a trial stands.
type Verdict string

// The verdicts.
const (
	Pending   Verdict = "Pending"
	Committed Verdict = "Committed"
	Rejected  Verdict = "Rejected"
)

// Record is read by the versions on both sides of an update, so its fields keep their meaning.
type Record struct {
	Proposal
	// SHA256 is the candidate's, and Guard describes the executable that it was proposed to.
	SHA256 string    `json:"sha256"`
	Guard  fileStamp `json:"guard"`
	// Starts counts those of the candidate that were cut off, and the present one.
	Starts  int     `json:"starts,omitempty"`
	Verdict Verdict `json:"verdict"`
	// Reason is why it was rejected.
	Reason string    `json:"reason,omitempty"`
	At     time.Time `json:"at"`
}

// Failure is nil unless the candidate was rejected.
func (r Record) Failure() error {
	if r.Verdict != Rejected {
		return nil
	}
	return fmt.Errorf("%s failed its trial, and the host has returned to %s: %s", r.To, r.From, r.Reason)
}

type fileStamp struct {
	Size     int64 `json:"size"`
	Modified int64 `json:"modified"`
}

func stampOf(path string) (fileStamp, error) {
	info, err := os.Stat(path)
	if err != nil {
		return fileStamp{}, err
	}
	return fileStamp{info.Size(), info.ModTime().Unix()}, nil
}

// Last returns the record of the last update. One that is missing or damaged is empty, which leaves the executable as it is.
func (e Executable) Last() (r Record) {
	data, _ := os.ReadFile(e.RecordFile())
	if json.Unmarshal(data, &r) != nil {
		return Record{}
	}
	return r
}

func (e Executable) write(r Record) error {
	r.At = time.Now().Truncate(time.Second)
	data, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	return durable.WriteFile(e.RecordFile(), append(data, '\n'), 0o644)
}
