//! Gives the frames of inferno's SVG our labels, hover texts and colours, for which it has no options.

use std::io::{self, Write};

use inferno::flamegraph::{Direction, Options};
use rustc_hash::FxHashSet;

use crate::text::short_forms;

/// The picture's width until a browser fits it to a window, and that of a letter.
const WIDTH: f64 = 1200.0;
const LETTER: f64 = 7.3;
const ENTITIES: [(&str, &str); 6] =
    [("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("\"", "&quot;"), ("'", "&apos;"), ("\n", "&#10;")];

pub struct Frame<'a> {
    pub name: String,
    /// The frame of the whole picture has 0.
    pub depth: usize,
    pub weight: u64,
    /// What the hover text says after the name. It must have no parentheses, since the script takes the name to
    /// end at the last.
    pub figures: String,
    pub fill: String,
    x: u64,
    y: u64,
    percent: f64,
    /// The attributes of its box up to the colour and after that, and those of its label.
    attributes: [&'a str; 3],
}

pub struct Svg<'a> {
    head: &'a str,
    /// A frame comes before those inside it.
    pub frames: Vec<Frame<'a>>,
}

fn escape(text: &str) -> String {
    ENTITIES.iter().fold(text.into(), |text: String, (plain, entity)| text.replace(plain, entity))
}

fn unescape(text: &str) -> String {
    ENTITIES.iter().rev().fold(text.into(), |text: String, (plain, entity)| text.replace(entity, plain))
}

fn attribute<T: std::str::FromStr>(attributes: &str, name: &str) -> Option<T> {
    attributes.split_once(&format!(" {name}=\""))?.1.split(['"', '%']).next()?.parse().ok()
}

impl<'a> Frame<'a> {
    fn read(text: &'a str) -> Option<Frame<'a>> {
        let (title, rest) = text.split_once("</title><rect")?;
        let (outline, label) = rest.split_once("/><text")?;
        let (before, rest) = outline.split_once(" fill=\"")?;
        let (fill, after) = rest.split_once('"')?;
        Some(Frame {
            name: unescape(title.rsplit_once(" (")?.0),
            depth: 0,
            weight: attribute(outline, "fg:w")?,
            figures: String::new(),
            fill: fill.into(),
            x: attribute(outline, "fg:x")?,
            y: attribute(outline, "y")?,
            percent: attribute(outline, "width")?,
            attributes: [before, after, label.split_once('>')?.0],
        })
    }

    /// As the script chooses it, for viewers that run none.
    fn label(&self, forms: &[String]) -> String {
        let room = ((self.percent / 100.0 * WIDTH - 4.0) / LETTER) as usize;
        match [&self.name].into_iter().chain(forms).find(|form| form.chars().count() <= room) {
            _ if room < 3 => String::new(),
            Some(form) => form.clone(),
            None => forms.last().unwrap_or(&self.name).chars().take(room - 1).chain(['…']).collect(),
        }
    }
}

impl<'a> Svg<'a> {
    pub fn read(text: &'a str, options: &Options) -> Option<Svg<'a>> {
        let mut pieces = text.split("<g><title>");
        let head = pieces.next()?;
        let mut frames: Vec<_> = pieces.map(Frame::read).collect::<Option<_>>()?;
        let rows = frames.iter().map(|frame| frame.y);
        let root = if options.direction == Direction::Inverted { rows.min()? } else { rows.max()? };
        frames
            .iter_mut()
            .for_each(|frame| frame.depth = frame.y.abs_diff(root) as usize / options.frame_height);
        frames.sort_by_key(|frame| (frame.x, frame.depth));
        Some(Svg { head, frames })
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut names = Vec::from_iter(FxHashSet::from_iter(self.frames.iter().map(|frame| &*frame.name)));
        names.sort_unstable();
        let all_forms = short_forms(&names);
        out.write_all(self.head.as_bytes())?;
        for frame in &self.frames {
            let Frame { name, figures, fill, attributes: [before, after, label], .. } = frame;
            let forms = &all_forms[names.partition_point(|other| *other < &**name)];
            write!(out, "<g><title>{} ({})</title>", escape(name), escape(figures))?;
            write!(out, "<rect{before} fill=\"{fill}\"{after}/><text{label}")?;
            if !forms.is_empty() {
                write!(out, " data-forms=\"{}\"", escape(&forms.join("\n")))?;
            }
            write!(out, ">{}</text></g>", escape(&frame.label(forms)))?;
        }
        let script = include_str!("svg_labels.js");
        write!(out, "</svg><script type=\"text/ecmascript\"><![CDATA[{script}]]></script></svg>")
    }
}
