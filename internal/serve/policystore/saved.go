package policystore

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// The state is one ConfigMap. It is compressed, since it comes from many ConfigMaps and has the
// same limit of 1 MiB. Each of its two keys is a JSON map from a policy's name to a record.
const (
	versionKey    = "version"
	formatVersion = 1
	policiesKey   = "policies.json.gz"
	// Earlier releases do not know these keys, and drop them when they write.
	deletedKey    = "deleted.json.gz"
	generationKey = "generation"
)

// A record is a File as it is stored.
type record struct {
	ConfigMap string `json:"configMap"`
	Key       string `json:"key"`
	Text      []byte `json:"text"`
	// Deleted is the time of a deletion.
	Deleted string `json:"deleted,omitempty"`
}

func recordOf(f File) record { return record{ConfigMap: f.ConfigMap, Key: f.Key, Text: []byte(f.Text)} }

// A savedState is what replicas share, and what a restart must find.
type savedState struct {
	// policies holds the last good version of each. It is nil if the state is absent or damaged.
	policies map[string]File
	// deleted holds the policies that entries may still call. One that is in policies too is still in force.
	deleted map[string]deletion
	// generation counts the changes of policies.
	generation int
}

type deletion struct {
	File
	mark string
}

func deletedAt(file File, now time.Time) deletion {
	return deletion{file, now.UTC().Format(time.RFC3339Nano)}
}

// isOver is also true for a time far ahead, which comes from a wrong clock.
func (d deletion) isOver(period time.Duration, now time.Time) bool {
	at, err := time.Parse(time.RFC3339Nano, d.mark)
	return err != nil || now.Sub(at).Abs() >= period
}

func (s savedState) equal(other savedState) bool {
	return maps.Equal(s.policies, other.policies) && maps.Equal(s.deleted, other.deleted)
}

// files returns each policy's file by name, deleted or not.
func (s savedState) files() map[string]File {
	all := map[string]File{}
	for name, d := range s.deleted {
		all[name] = d.File
	}
	maps.Copy(all, s.policies)
	return all
}

// places returns the names of the files that the last good versions came from.
func (s savedState) places() map[string]bool {
	places := map[string]bool{}
	for _, file := range s.policies {
		places[file.String()] = true
	}
	return places
}

// readSaved does not report damage. The state is rebuilt from what is in force.
func readSaved(configMap *corev1.ConfigMap) (savedState, error) {
	if version, _ := strconv.Atoi(configMap.Data[versionKey]); version > formatVersion {
		return savedState{}, fmt.Errorf("ConfigMap %q has format %d, from a newer release; run that release, or delete it",
			configMap.Name, version)
	}
	var s savedState
	s.generation, _ = strconv.Atoi(configMap.Data[generationKey])
	if records, err := readRecords(configMap.BinaryData[policiesKey]); err == nil {
		s.policies = map[string]File{}
		for name, r := range records {
			s.policies[name] = r.File
		}
	}
	s.deleted, _ = readRecords(configMap.BinaryData[deletedKey])
	return s, nil
}

const (
	// maxRecord is the JSON of the longest document that aliases can make, and maxRecords of them all.
	maxRecord, maxRecords = 12 << 20, 32 << 20
	// maxRepeated bounds the time for a state of the first release, which repeats a file for each policy in it.
	maxRepeated = 1 << 30
)

// readRecords holds a repeated text once.
func readRecords(compressed []byte) (map[string]deletion, error) {
	text, err := gzip.NewReader(bytes.NewReader(compressed))
	if err != nil {
		return nil, err
	}
	limited := &io.LimitedReader{R: text, N: maxRecord}
	decoder := json.NewDecoder(limited)
	if _, err := decoder.Token(); err != nil {
		return nil, err
	}
	records, texts, held := map[string]deletion{}, map[string]string{}, 0
	for decoder.More() {
		limited.N = maxRecord
		var r record
		key, err := decoder.Token()
		if err = cmp.Or(err, decoder.Decode(&r)); err != nil {
			return nil, err
		}
		name, _ := key.(string)
		shared, seen := texts[string(r.Text)]
		if !seen {
			shared = string(r.Text)
			texts[shared] = shared
			held += len(shared)
		}
		records[name] = deletion{File{r.ConfigMap, r.Key, shared}, r.Deleted}
		held += 1 << 10
		if held > maxRecords || decoder.InputOffset() > maxRepeated {
			return nil, errors.New("no replica saves this much")
		}
	}
	_, err = decoder.Token()
	return records, err
}

// writeSaved returns a copy of a ConfigMap that holds the state.
func writeSaved(configMap *corev1.ConfigMap, s savedState) *corev1.ConfigMap {
	policies, deleted := map[string]record{}, map[string]record{}
	for name, file := range s.policies {
		policies[name] = recordOf(file)
	}
	for name, d := range s.deleted {
		r := recordOf(d.File)
		r.Deleted = d.mark
		deleted[name] = r
	}
	written := &corev1.ConfigMap{ObjectMeta: configMap.ObjectMeta}
	written.Data = map[string]string{versionKey: strconv.Itoa(formatVersion), generationKey: strconv.Itoa(s.generation)}
	written.BinaryData = map[string][]byte{policiesKey: compress(policies)}
	if len(deleted) > 0 {
		written.BinaryData[deletedKey] = compress(deleted)
	}
	return written
}

// compressors each have a megabyte of tables, and one is needed for each policy that is measured.
var compressors = sync.Pool{New: func() any { return gzip.NewWriter(nil) }}

func compress(records map[string]record) []byte {
	writer, _ := compressors.Get().(*gzip.Writer)
	defer compressors.Put(writer)
	var compressed bytes.Buffer
	writer.Reset(&compressed)
	// Strings and bytes always encode, and a Buffer never fails.
	_ = json.NewEncoder(writer).Encode(records)
	_ = writer.Close()
	return compressed.Bytes()
}
