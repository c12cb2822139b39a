package policystore

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// A File is one key of one ConfigMap.
type File struct {
	ConfigMap, Key string
	// Text need not be UTF-8, since it may come from binaryData.
	Text string
}

func (f File) String() string { return f.ConfigMap + "/" + f.Key }

// unread is the Key of a File that stands for a whole ConfigMap whose text was too much to keep.
// No real key can hold a "*".
const unread = "*"

// covers reports whether f is, or stands for, what is stored in the place of other.
func (f File) covers(other File) bool {
	return f.ConfigMap == other.ConfigMap && (f.Key == other.Key || f.Key == unread)
}

// Files returns the files in a ConfigMap.
func Files(configMap *corev1.ConfigMap) []File {
	var files []File
	for _, key := range slices.Sorted(maps.Keys(configMap.Data)) {
		files = append(files, File{configMap.Name, key, configMap.Data[key]})
	}
	for _, key := range slices.Sorted(maps.Keys(configMap.BinaryData)) {
		files = append(files, File{configMap.Name, key, string(configMap.BinaryData[key])})
	}
	return files
}

// maxText bounds the text of all policy ConfigMaps together. It does not depend on the memory limit,
// so that the replicas and graft status all read the same files.
const maxText = 4 << 20

// textSize counts a kilobyte for each file, which bounds their number too.
func textSize(files []File) (size int) {
	for _, file := range files {
		size += 1<<10 + len(file.Text)
	}
	return size
}

// A source is one policy ConfigMap.
type source struct {
	// object has only what an Event needs, and the time that it was made.
	object *corev1.ConfigMap
	files  []File
	size   int // of the files that are kept
}

// sources collects the policy ConfigMaps. Past maxText it lets go of the largest.
type sources struct {
	all  []source
	size int
}

func (s *sources) add(configMap *corev1.ConfigMap) {
	files, object := Files(configMap), &corev1.ConfigMap{}
	if files == nil {
		return
	}
	object.Namespace, object.Name, object.UID = configMap.Namespace, configMap.Name, configMap.UID
	object.CreationTimestamp = configMap.CreationTimestamp
	size := textSize(files)
	s.all = append(s.all, source{object, files, size})
	s.size += size
	for s.size > maxText {
		largest := &s.all[0]
		for i := range s.all {
			if s.all[i].size >= largest.size {
				largest = &s.all[i]
			}
		}
		s.size -= largest.size
		largest.files, largest.size = []File{{ConfigMap: largest.object.Name, Key: unread}}, 0
	}
}

// files returns the files, the oldest ConfigMap's first.
func (s *sources) files() (files []File) {
	slices.SortFunc(s.all, func(a, b source) int {
		return cmp.Or(a.object.CreationTimestamp.Compare(b.object.CreationTimestamp.Time), strings.Compare(a.object.Name, b.object.Name))
	})
	for _, source := range s.all {
		files = append(files, source.files...)
	}
	return files
}
