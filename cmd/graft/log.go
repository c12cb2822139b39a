package main

import (
	"io"
	"log/slog"

	"github.com/go-logr/logr"
	"github.com/spf13/pflag"
	"k8s.io/klog/v2"
	logf "sigs.k8s.io/controller-runtime/pkg/log"
)

type logFlags struct {
	format  string
	verbose bool
}

func (f *logFlags) bind(flags *pflag.FlagSet) {
	choiceVar(flags, &f.format, "log-format", "", "how logs are written", "json", "text")
	flags.BoolVarP(&f.verbose, "verbose", "v", false, "also log routine work, and what the libraries say")
}

// logger returns Graft's logger, and gives the libraries a quieter one. Neither
// goes to the levels at which client-go logs request bodies.
func (f *logFlags) logger(out io.Writer) logr.Logger {
	newLogger := func(level slog.Level) logr.Logger {
		if f.verbose {
			level = slog.LevelInfo - 1 // logr's V(1)
		}
		if f.format == "text" {
			return logr.FromSlogHandler(slog.NewTextHandler(out, &slog.HandlerOptions{Level: level}))
		}
		return logr.FromSlogHandler(slog.NewJSONHandler(out, &slog.HandlerOptions{Level: level}))
	}
	logf.SetLogger(newLogger(slog.LevelError))
	klog.SetLogger(newLogger(slog.LevelError))
	return newLogger(slog.LevelInfo)
}
