// Runs Go's own text/template for the tests. Each line of input is a job, and each line of output its result.
package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strings"
	"text/template"
	"time"
)

type called struct {
	Name      string `json:"name,omitempty"`
	Arguments string `json:"arguments"`
}

type call struct {
	Index        int    `json:"index"`
	ID           string `json:"id"`
	Type         string `json:"type"`
	FunctionCall called `json:"function"`
}

type function struct {
	Name        string         `json:"name"`
	Description string         `json:"description"`
	Strict      bool           `json:"strict"`
	Parameters  map[string]any `json:"parameters"`
}

type fields struct {
	SystemPrompt, Role, RoleName, FunctionName, Content, Input, Instruction, ReasoningEffort string
	SuppressSystemPrompt, Function, LastMessage                                              bool
	MessageIndex                                                                             int
	Functions                                                                                []function
	FunctionCall, Value                                                                      any
}

type job struct {
	Source string
	Data   fields
	Calls  []call
}

var functions = template.FuncMap{
	"toJson":     func(value any) string { text, _ := json.Marshal(value); return string(text) },
	"add1":       func(number int) int { return number + 1 },
	"div":        func(left, right int) int { return left / right },
	"trim":       strings.TrimSpace,
	"trimAll":    func(set, text string) string { return strings.Trim(text, set) },
	"trimPrefix": func(prefix, text string) string { return strings.TrimPrefix(text, prefix) },
	"trimSuffix": func(suffix, text string) string { return strings.TrimSuffix(text, suffix) },
	"splitList":  func(separator, text string) []string { return strings.Split(text, separator) },
	"replace":    func(old, new, text string) string { return strings.ReplaceAll(text, old, new) },
	"matches":    matches,
	"now":        time.Now,
	"date":       func(layout string, moment time.Time) string { return moment.Format(layout) },
}

// The named groups of each match.
func matches(pattern, text string) (found []map[string]string) {
	compiled := regexp.MustCompile(pattern)
	for _, match := range compiled.FindAllStringSubmatch(text, -1) {
		groups := map[string]string{}
		for place, name := range compiled.SubexpNames() {
			if name != "" {
				groups[name] = match[place]
			}
		}
		found = append(found, groups)
	}
	return found
}

func run(j job) any {
	if len(j.Calls) > 0 {
		j.Data.FunctionCall = j.Calls
	}
	var out strings.Builder
	parsed, err := template.New("t").Funcs(functions).Parse(j.Source)
	if err != nil || parsed.Execute(&out, j.Data) != nil {
		return nil
	}
	return out.String()
}

func main() {
	for decoder := json.NewDecoder(bufio.NewReader(os.Stdin)); decoder.More(); {
		var j job
		if err := decoder.Decode(&j); err != nil {
			panic(err)
		}
		result, _ := json.Marshal(run(j))
		fmt.Println(string(result))
	}
}
