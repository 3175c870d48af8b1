"""The main window: the menus and the three workspaces."""

import importlib
import pkgutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import override

from PySide6.QtCore import QByteArray, QEvent, QSize, Qt, QTimer
from PySide6.QtGui import QActionGroup, QCloseEvent, QDragEnterEvent, QDropEvent
from PySide6.QtWidgets import (
    QDialog,
    QFileDialog,
    QMainWindow,
    QMenu,
    QMessageBox,
    QProgressBar,
    QStackedWidget,
    QToolBar,
    QWidget,
)

from ...annotation.errors import FileError
from ...annotation.images import IMAGE_SUFFIXES
from ...annotation.version import VERSION
from .commands import Command, fill_menu, show_shortcut_sheet
from .context import WindowContext
from .desktop_shortcut import create_desktop_shortcut
from .editor.workspace import AnnotateWorkspace
from .model_menu import ModelMenu
from .notices import NoticeBar
from .tasks import BackgroundTask
from .theme import THEME_NAMES, apply_theme, create_label, escape_mnemonics, load_icon, show_message
from .welcome import WelcomePage
from .widgets.controls import create_link, create_tab_bar
from .widgets.layout import create_column, create_panel
from .worker import process
from .worker.client import WorkerTask

WORKSPACE_NAMES = ("Annotate", "Counts", "Review")
# These are imported on first use, which keeps them out of the start-up time.
_WORKSPACE_CLASSES = {
    "Counts": "maskcount.app.window.counts.workspace:CountsWorkspace",
    "Review": "maskcount.app.window.review.workspace:ReviewWorkspace",
}
_DATASET_PACKAGE = "maskcount.app.window.datasets"
# Importing these when the first proposal arrives would stall the window.
_PRELOADED_MODULES = ("scipy.spatial", "maskcount.inference.result")
_MESSAGE_MILLISECONDS = 8000
_DEFAULT_SIZE = QSize(1500, 950)


class MainWindow(QMainWindow):
    """Closing the window shuts down `context`."""

    def __init__(self, context: WindowContext) -> None:
        super().__init__()
        self.context = context
        self._state = context.directory_state
        self._theme_name = str(context.settings.value("theme", THEME_NAMES[0]))
        apply_theme(self._theme_name)
        self.setWindowIcon(load_icon("application"))
        self.setAcceptDrops(True)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.NoContextMenu)
        self._task = BackgroundTask("main-window")
        self._is_shut_down = False
        self.notices = NoticeBar()
        self.model_menu = ModelMenu(context, self)
        self.annotate_workspace = AnnotateWorkspace(context)
        self.editor = self.annotate_workspace.editor
        self.welcome_page = self._create_welcome_page()
        self.workspaces: dict[str, QWidget] = {"Annotate": self.annotate_workspace}
        self._pages = QStackedWidget()
        self._pages.addWidget(self.welcome_page)
        self._pages.addWidget(self.annotate_workspace)
        column = create_column(self.notices, self._pages, stretched=self._pages, spacing=0)
        self.setCentralWidget(create_panel(column, 0))
        self._tabs = create_tab_bar(WORKSPACE_NAMES)
        self._download_bar = QProgressBar(maximum=1000)
        self._model_label = create_label(role="muted")
        self.training_button = create_link("", self.model_menu.show_training_dialog, "Show the training's progress")
        self._create_bars()
        self._create_menus()
        self._connect_signals()
        self._show_current_page()
        self._show_model_name()
        geometry = context.settings.value("geometry")
        if not (isinstance(geometry, QByteArray) and self.restoreGeometry(geometry)):
            self.resize(self.screen().availableSize().boundedTo(_DEFAULT_SIZE))

    def open_path(self, path: Path) -> None:
        """Open an image, a LabelMe file or a directory."""
        try:
            record = self._state.open_path(path)
        except FileError as error:
            self.notices.set_notice("open", str(error))
            return
        self.notices.set_notice("open", "")
        if record is not None:
            self.show_workspace("Annotate")
            self.editor.open_record(record)

    def open_demo(self) -> None:
        from .demo import create_demo_directory

        self.show_workspace("Annotate")
        self.context.post_message("Generating the demo images…")
        self._task.submit(create_demo_directory, self.open_path, partial(self.notices.set_notice, "open"))

    def show_workspace(self, name: str) -> None:
        self._tabs.setCurrentIndex(WORKSPACE_NAMES.index(name))

    def restore_workspace(self) -> None:
        """Show the workspace that was in use when the window was last closed."""
        name = str(self.context.settings.value("workspace"))
        if name in WORKSPACE_NAMES:
            self.show_workspace(name)

    def preload_model(self) -> None:
        """Load the model while the user draws the first box. A failure is reported when a proposal needs it."""
        WorkerTask(
            self.context.worker,
            lambda notice: self.notices.set_notice("gpu", notice or ""),
            lambda _message: self._download_bar.hide(),
            priority=process.Priority.PROPOSAL,
        ).start(process.load_model)
        for name in _PRELOADED_MODULES:
            self._task.submit(partial(importlib.import_module, name))

    def report_error(self, message: str) -> None:
        self._state.flush_edits()
        self.notices.set_notice("error", message)

    def _create_welcome_page(self) -> WelcomePage:
        commands = [
            Command("Open a directory…", self._choose_directory),
            Command("Open an image…", self._choose_file),
            Command("Try the demo", self.open_demo),
        ]
        recent = [Command(str(path), partial(self.open_path, path)) for path in self.context.list_recent_directories()]
        return WelcomePage(commands, partial(self.show_workspace, "Counts"), recent)

    def _create_bars(self) -> None:
        self._toolbar = QToolBar(movable=False, iconSize=QSize(20, 20))
        self._toolbar.addWidget(self._tabs)
        self._toolbar.addSeparator()
        self.addToolBar(self._toolbar)
        self.statusBar().addPermanentWidget(self._download_bar)
        self._download_bar.setMaximumWidth(220)
        self._download_bar.hide()
        self.statusBar().addPermanentWidget(self.training_button)
        self.training_button.hide()
        self.statusBar().addPermanentWidget(self._model_label)

    def _create_menus(self) -> None:
        open_action = Command("Open &Directory…", self._choose_directory, ("Ctrl+U",), "open").create_action(self)
        self._toolbar.addAction(open_action)
        self._file_menu = fill_menu(
            QMenu("&File", self),
            [
                Command("&Open Image…", self._choose_file, ("Ctrl+O",)),
                open_action,
                Command("Open the De&mo", self.open_demo),
                Command("&Save Now", self._state.flush_edits, ("Ctrl+S",)),
                None,
                Command("&Import Dataset…", partial(self._show_dataset_dialog, "import_dialog:ImportDialog")),
                Command("&Export Dataset…", partial(self._show_dataset_dialog, "export_dialog:ExportDialog")),
                None,
                Command("Create Desktop S&hortcut", self._create_desktop_shortcut),
                Command("&Quit", self.close, ("Ctrl+Q",)),
            ],
        )
        self._recent_menu = QMenu("Open &Recent", self)
        self._recent_menu.aboutToShow.connect(self._list_recent_directories)
        self._file_menu.insertMenu(self._file_menu.actions()[2], self._recent_menu)
        self._window_menu = fill_menu(
            QMenu("&Window", self),
            [
                Command(name, partial(self.show_workspace, name), (f"Ctrl+{number}",))
                for number, name in enumerate(WORKSPACE_NAMES, 1)
            ],
        )
        self._window_menu.addSeparator()
        themes = QActionGroup(self)
        for name in THEME_NAMES:
            action = Command(f"{name.capitalize()} Theme", partial(self.set_theme, name)).create_action(themes)
            action.setCheckable(True)
            action.setChecked(name == self._theme_name)
            self._window_menu.addAction(action)
        sheet_action = Command("&Keyboard Shortcuts", self._show_shortcuts, ("F1", "?"), "keyboard").create_action(self)
        about = f"MaskCount {VERSION}\nMIT license"
        self._help_menu = fill_menu(
            QMenu("&Help", self), [sheet_action, Command("&About", partial(show_message, self, "About", about))]
        )
        for menu in (self._file_menu, self.model_menu, self._window_menu, self._help_menu):
            self.menuBar().addMenu(menu)
        self._editor_toolbar = QToolBar(movable=False, iconSize=self._toolbar.iconSize())
        self.annotate_workspace.commands.fill_toolbar(self._editor_toolbar)
        self._editor_toolbar.addActions([self.model_menu.improve_action, sheet_action])
        self.addToolBar(self._editor_toolbar)

    def _connect_signals(self) -> None:
        self._tabs.currentChanged.connect(self._switch_workspace)
        self.context.directory_requested.connect(self._choose_directory)
        self._state.replaced.connect(self._show_current_page)
        self._state.model_changed.connect(self._show_model_name)
        self._state.model_changed.connect(partial(self.notices.set_notice, "model", ""))
        self.model_menu.trainer.changed.connect(self._show_training_progress)
        self.model_menu.trainer.model_improved.connect(self._show_improvement)
        self._state.notice_changed.connect(self.notices.set_notice)
        self._state.error_reported.connect(partial(self.notices.set_notice, "directory"))
        self._state.replaced.connect(partial(self.notices.set_notice, "directory", ""))
        self.context.check_requested.connect(partial(self._visit_editor, self.annotate_workspace.open_check_queue))
        self.context.editor_requested.connect(partial(self._visit_editor, self.editor.open_record))
        self.context.message_posted.connect(lambda text: self.statusBar().showMessage(text, _MESSAGE_MILLISECONDS))
        self.context.worker.download_progressed.connect(self._show_download_progress)
        self.editor.session.image_opened.connect(self._show_title)

    def set_theme(self, name: str) -> None:
        self.context.settings.setValue("theme", name)
        apply_theme(name)

    def _switch_workspace(self) -> None:
        self._state.flush_edits()
        self._state.refresh()
        self._show_current_page()

    def _show_current_page(self) -> None:
        name = WORKSPACE_NAMES[self._tabs.currentIndex()]
        if name not in self.workspaces:
            self.workspaces[name] = pkgutil.resolve_name(_WORKSPACE_CLASSES[name])(self.context)
            self._pages.addWidget(self.workspaces[name])
        page = self.workspaces[name]
        if page is self.annotate_workspace and self._state.path is None:
            page = self.welcome_page
        self._pages.setCurrentWidget(page)
        # Removing the editor's menus also disables its shortcuts, which other workspaces may use.
        self._editor_toolbar.setVisible(page is self.annotate_workspace)
        for menu in self.annotate_workspace.commands.menus:
            self.menuBar().removeAction(menu.menuAction())
            if page is self.annotate_workspace:
                self.menuBar().insertMenu(self.model_menu.menuAction(), menu)
        self.annotate_workspace.set_active(page is self.annotate_workspace)
        self._show_title()

    def _visit_editor(self, open_images: Callable[..., object], *arguments: object) -> None:
        origin = WORKSPACE_NAMES[self._tabs.currentIndex()]
        self.show_workspace("Annotate")
        open_images(*arguments)
        if origin != "Annotate":
            self.editor.return_to_origin = partial(self.show_workspace, origin)

    def _show_title(self) -> None:
        record, directory = self.editor.session.record, self._state.path
        is_editing = record is not None and self._pages.currentWidget() is self.annotate_workspace
        names = [record.image_path.name if record and is_editing else "", directory.name if directory else ""]
        self.setWindowTitle(" – ".join(filter(None, [*names, "MaskCount"])))

    def _show_model_name(self) -> None:
        self._model_label.setText(f"Model: {self._state.model_path.stem} " if self._state.model_path else "")

    def _show_training_progress(self) -> None:
        trainer = self.model_menu.trainer
        self.training_button.setVisible(trainer.is_running)
        if trainer.run:
            completed_count, total_count = trainer.run.progress
            self.training_button.setText(
                f"Training a model. {trainer.run.stage}: {completed_count / max(total_count, 1):.0%}"
            )

    def _show_improvement(self, text: str, restore_model: Callable[[], object]) -> None:
        def revert_improvement() -> None:
            restore_model()
            self.notices.set_notice("model", "")

        self.notices.set_notice("model", text, {"Use the Previous Model": revert_improvement})

    def _show_download_progress(self, name: str, completed_bytes: int, total_bytes: int) -> None:
        self._download_bar.setVisible(completed_bytes < total_bytes)
        self._download_bar.setValue(1000 * completed_bytes // max(total_bytes, 1))
        self.context.post_message(
            f"Downloading {name}, once only: {completed_bytes / 1e6:.0f} of {total_bytes / 1e6:.0f} MB"
        )

    def _list_recent_directories(self) -> None:
        self._recent_menu.clear()
        paths = self.context.list_recent_directories()
        fill_menu(self._recent_menu, [Command(escape_mnemonics(str(p)), partial(self.open_path, p)) for p in paths])

    def _choose_directory(self) -> None:
        if name := QFileDialog.getExistingDirectory(self, "Open Directory", str(self._state.path or "")):
            self.open_path(Path(name))

    def _choose_file(self) -> None:
        patterns = " ".join(f"*{suffix} *{suffix.upper()}" for suffix in sorted({*IMAGE_SUFFIXES, ".json"}))
        start = str(self._state.path or "")
        if name := QFileDialog.getOpenFileName(self, "Open Image", start, f"Images and LabelMe files ({patterns})")[0]:
            self.open_path(Path(name))

    def _show_dataset_dialog(self, class_name: str) -> None:
        self._state.flush_edits()
        pkgutil.resolve_name(f"{_DATASET_PACKAGE}.{class_name}")(self.context, self).open()

    def _create_desktop_shortcut(self) -> None:
        self.context.post_message(f"Created {create_desktop_shortcut()}")

    def _show_shortcuts(self) -> None:
        show_shortcut_sheet(self, [*self.annotate_workspace.commands.menus, self._file_menu, self._window_menu])

    @override
    def changeEvent(self, event: QEvent) -> None:
        if event.type() == QEvent.Type.ActivationChange and self.isActiveWindow():
            self._state.refresh()
        super().changeEvent(event)

    @override
    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if any(url.isLocalFile() for url in event.mimeData().urls()):
            event.acceptProposedAction()

    @override
    def dropEvent(self, event: QDropEvent) -> None:
        path = next(Path(url.toLocalFile()) for url in event.mimeData().urls() if url.isLocalFile())
        QTimer.singleShot(0, self, partial(self.open_path, path))

    def _confirm_data_loss(self) -> bool:
        buttons = QMessageBox.StandardButton
        text = "Some edits could not be written anywhere, usually because the disk is full. Close and lose them?"
        answer = QMessageBox.warning(self, "Unsaved edits", text, buttons.Discard | buttons.Cancel, buttons.Cancel)
        return answer == buttons.Discard

    @override
    def closeEvent(self, event: QCloseEvent) -> None:
        if self._is_shut_down:
            return
        self._state.flush_edits()
        if self._state.store.has_unsaved_edits and not self._confirm_data_loss():
            event.ignore()
            return
        self._is_shut_down = True
        self.context.settings.setValue("geometry", self.saveGeometry())
        self.context.settings.setValue("workspace", WORKSPACE_NAMES[self._tabs.currentIndex()])
        for dialog in self.findChildren(QDialog):
            dialog.reject()
        self.context.shut_down()
